package cuda_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
)

// The functions look at the machine once, so each scene has a process of its own.
func TestMain(m *testing.M) {
	if os.Getenv("PRINT_RUNTIME_INFO") == "" {
		os.Exit(m.Run())
	}
	if err := json.NewEncoder(os.Stdout).Encode(cuda.RuntimeInfo()); err != nil {
		panic(err)
	}
}

func TestFunctionsAgreeOnThisMachine(t *testing.T) {
	info := cuda.RuntimeInfo()
	if info.Available != cuda.Available() || info.Available != (cuda.UnavailableReason() == "") || len(info.Devices) != cuda.DeviceCount() {
		t.Errorf("inconsistent: %+v", info)
	}
	if !info.Available && os.Getenv("TENSORD_REQUIRE_GPU") == "1" {
		t.Error(info.UnavailableReason)
	}
}

func TestRuntimeInfoOfScriptedMachines(t *testing.T) {
	for devices, reason := range map[string]string{"2": "", "0": "sees no GPU"} {
		child := exec.Command(os.Args[0])
		child.Env = []string{"PRINT_RUNTIME_INFO=1", "FAKE_CUDA_DEVICES=" + devices, "TENSORD_CUDA_PATH=" + fakecuda.New(t).Folder}
		var info cuda.Info
		output, err := child.Output()
		if err != nil || json.Unmarshal(output, &info) != nil {
			t.Fatalf("%v: %s", err, output)
		}
		if info.Available != (reason == "") || !strings.Contains(info.UnavailableReason, reason) {
			t.Errorf("with %s GPUs: %+v", devices, info)
		}
		if info.Available && (len(info.Devices) != 2 || info.Devices[1].Major != 8 || info.NVRTC.Version != "13.0") {
			t.Errorf("with two GPUs: %+v", info)
		}
	}
}
