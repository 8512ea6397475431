package events

// xidEntry explains one of the driver's Xid error codes.
type xidEntry struct {
	name, cause, action string
	health              Health // the default policy
}

const (
	actionReset   = "Move work off the GPU, stop the processes that hold it, and reset it (nvidia-smi -r). Report it to the vendor if it recurs."
	actionDriver  = "Move work off the GPU, stop the processes that hold it, and reset it (nvidia-smi -r). Try a newer driver if it recurs."
	actionNVLink  = "Reset the GPU and its NVLink peers. Have the link inspected if it recurs."
	actionRestart = "Restart the process that was using the GPU. Test the GPU if different programs meet the same error."
	actionIgnore  = "Nothing, unless it recurs; then report it to the vendor."
	actionDebug   = "Restart the process that ran the kernel, and look for the bug with compute-sanitizer. The GPU needs nothing."
)

const causeNVLink5 = "A unit of NVLink failed. Only the kernel log says whether that was fatal, so it is taken to be."

// xidRecoveryAction is harmful only while the driver asks for an action.
const xidRecoveryAction = 154

// A code is unhealthy where NVIDIA asks for a reset, a reboot or a repair, and
// degraded where one is due but work can go on.
var xidCatalogue = map[uint64]xidEntry{
	8:   {"GPU work stalled", "A kernel ran without progress; less often the driver or overheating.", actionRestart, Healthy},
	13:  {"kernel exception", "Nearly always a bug in a kernel, such as an illegal instruction or an index out of range.", actionDebug, Healthy},
	14:  {"display channel error", "A display channel met an error, which compute work does not notice.", actionIgnore, Healthy},
	31:  {"bad GPU address", "Nearly always a kernel that touched memory it does not own.", actionDebug, Healthy},
	32:  {"corrupt command stream", "Commands were damaged on their way to the GPU, by the PCIe link or the driver.", actionRestart, Healthy},
	37:  {"firmware error", "The driver's firmware met an error, and went on.", actionIgnore, Healthy},
	38:  {"firmware watchdog", "A watchdog of the driver's firmware expired.", actionIgnore, Healthy},
	43:  {"channel stopped by a fault", "A process faulted, and the driver stopped its work.", "Restart that process. The GPU needs nothing.", Healthy},
	44:  {"fault in a context switch", "The graphics engine faulted while it switched between processes.", actionIgnore, Healthy},
	45:  {"cleanup after a kill or an error", "The driver removed the work of a process that was killed or had failed.", "Nothing, if it comes alone. Otherwise act on the Xid that came with it.", Healthy},
	46:  {"GPU timed out", "The GPU stopped answering the driver.", actionReset, Unhealthy},
	48:  {"double-bit ECC error", "A memory cell failed in a way that ECC cannot correct.", actionReset, Unhealthy},
	54:  {"auxiliary power missing", "A power cable is probably loose or absent.", "Shut the host down and check the GPU's power cables.", Unhealthy},
	62:  {"microcontroller halted", "A controller inside the GPU stopped, through hardware, heat or the driver.", actionReset, Unhealthy},
	63:  {"memory remap recorded", "A weak row of memory was marked for replacement.", "Reset the GPU when convenient, so that the spare row is used.", Degraded},
	64:  {"memory remap failed", "A faulty row of memory could not be replaced.", actionReset, Unhealthy},
	66:  {"illegal access by the driver", "The driver made an access that the GPU refused.", actionIgnore, Healthy},
	67:  {"illegal access by the driver", "The driver made an access that the GPU refused.", actionIgnore, Healthy},
	68:  {"video decoder fault", "The video decoder met bad input; less often the driver or hardware.", actionRestart, Healthy},
	69:  {"engine class error", "The graphics engine refused a command, through the driver or hardware.", actionRestart, Healthy},
	74:  {"NVLink fault", "A link to another GPU or a switch failed, at either end.", actionNVLink, Unhealthy},
	79:  {"GPU fell off the bus", "The driver cannot reach the GPU over PCIe: power, heat, seating or a failing board.", "Reboot the host. Inspect power, cooling and seating if it recurs.", Lost},
	92:  {"many single-bit ECC errors", "Memory needs correcting unusually often, and may be wearing out.", "Results are still right. Watch the rate, and plan a replacement if it grows.", Degraded},
	93:  {"InfoROM wear limit", "The GPU's own records have been rewritten more often than planned.", actionIgnore, Healthy},
	94:  {"contained memory error", "An uncorrectable memory error hit one process and spared the others.", "Restart that process. Reset the GPU when convenient.", Degraded},
	95:  {"uncontained memory error", "An uncorrectable memory error may have reached every process on the GPU.", "Distrust recent results. " + actionReset, Unhealthy},
	106: {"test message", "The management bus sent a test message.", actionIgnore, Healthy},
	107: {"silent test message", "The management bus sent a test message.", actionIgnore, Healthy},
	108: {"NVLink translation error", "A peer asked over NVLink for an address that is not mapped.", actionIgnore, Healthy},
	109: {"context switch timed out", "The GPU could not switch between processes, through a kernel, the driver or hardware.", actionReset, Unhealthy},
	110: {"security fault", "The GPU's own integrity checks failed, which points to hardware.", actionReset, Unhealthy},
	119: {"GSP firmware not answering", "The firmware that manages the GPU left a request unanswered.", actionDriver, Unhealthy},
	120: {"GSP firmware fault", "The firmware that manages the GPU crashed.", actionDriver, Unhealthy},
	121: {"chip-to-chip link error", "The link between the CPU and the GPU had errors that it corrected.", "Nothing, unless it repeats; then report it to the vendor.", Healthy},
	136: {"link training failed", "A link did not come up, probably for a hardware reason.", actionNVLink, Unhealthy},
	137: {"NVLink privilege error", "A peer made an access over NVLink that it has no right to, usually through a bug in a program.", actionIgnore, Healthy},
	140: {"unrecovered ECC error", "A memory error kept the driver from retiring the memory at fault.", actionReset, Unhealthy},
	141: {"CUDA fast path error", "The driver's fast path for launches met an error.", actionIgnore, Healthy},
	143: {"GPU failed to start", "Hardware or the driver failed while the GPU was initialised.", actionReset, Unhealthy},
	144: {"NVLink fault in SAW", causeNVLink5, actionNVLink, Unhealthy},
	145: {"NVLink fault in RLW", causeNVLink5, actionNVLink, Unhealthy},
	146: {"NVLink fault in TLW", causeNVLink5, actionNVLink, Unhealthy},
	147: {"NVLink fault in TREX", causeNVLink5, actionNVLink, Unhealthy},
	148: {"NVLink fault in NVLPW_CTRL", causeNVLink5, actionNVLink, Unhealthy},
	149: {"NVLink fault in NETIR", causeNVLink5, actionNVLink, Unhealthy},
	150: {"NVLink fault in MSE", causeNVLink5, actionNVLink, Unhealthy},
	151: {"key rotation failed", "The keys of confidential computing could not be renewed.", "Restart the virtual machine.", Unhealthy},
	152: {"DLA memory fault", "The deep learning accelerator, which tensord does not use, touched a bad address.", actionIgnore, Healthy},
	153: {"DLA timed out", "The deep learning accelerator, which tensord does not use, stopped answering.", actionIgnore, Healthy},
	154: {"recovery action changed", "After another Xid, the driver changed its mind on what the GPU needs.", "Carry out the recovery action that nvidia-smi -q shows, then clear the device.", Unhealthy},
	155: {"NVLink taken down", "Software, on this host or a switch, took a link down.", actionNVLink, Unhealthy},
	156: {"resource retired", "A faulty unit of the GPU was taken out of use.", actionReset, Unhealthy},
	157: {"resource not retired", "A faulty unit of the GPU could not be taken out of use.", actionIgnore, Healthy},
	158: {"fatal timeout", "A unit of the GPU stopped answering, through hardware or the driver.", actionReset, Unhealthy},
	160: {"memory channel retired", "A channel of memory was marked to be taken out of use.", actionIgnore, Healthy},
	161: {"memory channel not retired", "A channel of memory could not be taken out of use.", actionIgnore, Healthy},
}

var unknownXid = xidEntry{
	name:   "uncatalogued error",
	cause:  "tensord has no entry for this code.",
	action: "Read the NVRM lines of the kernel log (dmesg), and look the code up in NVIDIA's Xid catalogue.",
}

func lookupXid(code uint64) xidEntry {
	if entry, ok := xidCatalogue[code]; ok {
		return entry
	}
	return unknownXid
}
