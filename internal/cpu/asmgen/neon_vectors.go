package main

import (
	"log"
	"strconv"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// encodings holds NEON's instructions without their registers, since Go's assembler lacks most of them.
var encodings = map[string]uint32{
	"fadd.4s": 0x4e20d400, "fsub.4s": 0x4ea0d400, "fmul.4s": 0x6e20dc00, "fdiv.4s": 0x6e20fc00, "fsqrt.4s": 0x6ea1f800,
	"fmax.4s": 0x4e20f400, "fmin.4s": 0x4ea0f400, "fmla.4s": 0x4e20cc00, "fmls.4s": 0x4ea0cc00, "fmla.4s[0]": 0x4f801000,
	"fadd.2d": 0x4e60d400, "fmax.2d": 0x4e60f400, "fmla.2d": 0x4e60cc00, "fmla.2d[0]": 0x4fc01000,
	"fcmeq.4s": 0x4e20e400, "fcmge.4s": 0x6e20e400, "fcmgt.4s": 0x6ea0e400,
	"frintn.4s": 0x4e218800, "frintm.4s": 0x4e219800, "frintp.4s": 0x4ea18800,
	"scvtf.4s": 0x4e21d800, "fcvtns.4s": 0x4e21a800, "fcvtl.4s": 0x0e217800, "fcvtn.4h": 0x0e216800,
	"and": 0x4e201c00, "orr": 0x4ea01c00, "eor": 0x6e201c00, "not": 0x6e205800, "bsl": 0x6e601c00, "rev64.4s": 0x4ea00800, "ext#8": 0x6e004000,
	"add.4s": 0x4ea08400, "sub.4s": 0x6ea08400, "mul.4s": 0x4ea09c00, "sqadd.8h": 0x4e600c00, "umax.16b": 0x6e206400, "smax.16b": 0x4e206400,
	"sdot.4s[0]": 0x4f80e000,
	// A shift's count stands where the third register would.
	"shl.4s": 0x4f205400, "ushr.4s": 0x6f200400, "sshr.4s": 0x4f200400,
	"uxtl.8h": 0x2f08a400, "uxtl.4s": 0x2f10a400, "sxtl.8h": 0x0f08a400, "sxtl.4s": 0x0f10a400,
	"sqxtn.4h": 0x0e614800, "sqxtn.8h": 0x4e614800, "sqxtn.8b": 0x0e214800, "sqxtn.16b": 0x4e214800, "sqxtun.8b": 0x2e212800, "sqxtun.16b": 0x6e212800,
}

// counterparts names the instruction that does the same with the same registers. Where they differ, the templates
// must take either: fmin and fmax yield a NaN from either side, fcvtns makes 0 of one, and sdot has both operands signed.
var counterparts = map[string]string{
	"VADDPS": "fadd.4s", "VSUBPS": "fsub.4s", "VMULPS": "fmul.4s", "VDIVPS": "fdiv.4s", "VSQRTPS": "fsqrt.4s", "VMAXPS": "fmax.4s", "VMINPS": "fmin.4s",
	"VFMADD231PS": "fmla.4s", "VFNMADD231PS": "fmls.4s", "VADDPD": "fadd.2d", "VMAXPD": "fmax.2d", "VFMADD231PD": "fmla.2d",
	"VCVTDQ2PS": "scvtf.4s", "VCVTPS2DQ": "fcvtns.4s", "VANDPS": "and", "VORPS": "orr", "VXORPS": "eor",
	"VPADDD": "add.4s", "VPSUBD": "sub.4s", "VPMULLD": "mul.4s", "VPADDSW": "sqadd.8h", "VPMAXUB": "umax.16b", "VPMAXSB": "smax.16b", "VPDPBUSD": "sdot.4s",
}

var (
	// widenings hold a load of four elements, and the steps to 32 bits.
	widenings = map[string][]string{
		"VPMOVZXBD": {"FMOVS", "uxtl.8h", "uxtl.4s"}, "VPMOVSXBD": {"FMOVS", "sxtl.8h", "sxtl.4s"},
		"VPMOVZXWD": {"FMOVD", "uxtl.4s"}, "VCVTPH2PS": {"FMOVD", "fcvtl.4s"},
	}
	// packings fill the lower half of a vector, and then the upper.
	packings   = map[string][]string{"VPACKSSDW": {"sqxtn.4h", "sqxtn.8h"}, "VPACKSSWB": {"sqxtn.8b", "sqxtn.16b"}, "VPACKUSWB": {"sqxtun.8b", "sqxtun.16b"}}
	broadcasts = map[string]string{"VPBROADCASTB": "B16", "VPBROADCASTW": "H8", "VBROADCASTSS": "S4", "VMOVDDUP": "D2"}
	moves      = map[string]string{"VMOVUPS": "FMOVQ", "VMOVAPS": "FMOVQ", "VMOVQ": "FMOVD", "VMOVSS": "FMOVS"}
)

// findByElement goes by the virtual registers, each of which a broadcast writes once.
func (l *lowering) findByElement(instructions []*ir.Instruction) {
	uses, spread := map[reg.Register][]*ir.Instruction{}, map[reg.Register]bool{}
	for _, in := range instructions {
		for i, x := range in.Operands {
			if r, ok := x.(reg.Register); ok {
				_, takesElement := encodings[counterparts[in.Opcode]+"[0]"]
				uses[r] = append(uses[r], in)
				spread[r] = spread[r] && takesElement && i == 1 || len(uses[r]) == 1 && (in.Opcode == "VBROADCASTSS" || in.Opcode == "VMOVDDUP")
			}
		}
	}
	for r, all := range uses {
		for i := 0; spread[r] && i < len(all); i++ {
			l.byElement[all[i]] = true
		}
	}
}

// encode writes an instruction whose registers are in Arm's order, with the result first.
func (l *lowering) encode(name string, registers ...int) {
	word, ok := encodings[name]
	if !ok {
		log.Fatalf("neon_vectors.go has no encoding of %s", name)
	}
	for i, r := range registers {
		word |= uint32(r) << []int{0, 5, 16}[i]
	}
	l.emit("WORD $%#08x // %s %v", word, name, registers)
}

func (l *lowering) move(to, from int) {
	if to != from {
		l.encode("orr", to, from, from)
	}
}

// in returns the register that holds an operand. Memory is loaded into the given one, by the given instruction.
func (l *lowering) in(x Op, load string, into int) int {
	if m, ok := x.(Mem); ok {
		l.emit("%s %s, F%d", load, l.address(m), into)
		return into
	}
	if number(x) >= memoryVec {
		log.Fatalf("a routine needs the register %s, which NEON's lowering has for itself", x.Asm())
	}
	return number(x)
}

// vector lowers an instruction whose operands are in Go's order, with the result last.
func (l *lowering) vector(instruction *ir.Instruction) {
	op, x := instruction.Opcode, instruction.Operands
	if op == "VZEROUPPER" {
		return
	}
	arg := func(i int) int { return l.in(x[i], "FMOVQ", memoryVec) }
	if to, ok := x[len(x)-1].(Mem); ok && op == "VMASKMOVPS" {
		l.eachLane(arg(1), to, "VST1.P V%d.S[%d], 4(%s)", arg(0))
		return
	} else if ok {
		l.emit("%s F%d, %s", moves[op], arg(0), l.address(to))
		return
	}
	switch result := arg(len(x) - 1); {
	case l.byElement[instruction] && len(x) == 2:
		l.in(x[0], map[string]string{"VBROADCASTSS": "FMOVS", "VMOVDDUP": "FMOVD"}[op], result)
	case l.byElement[instruction]:
		l.encode(counterparts[op]+"[0]", result, arg(0), arg(1))
	case counterparts[op] != "" && len(x) == 2:
		l.encode(counterparts[op], result, arg(0))
	case counterparts[op] != "":
		l.encode(counterparts[op], result, arg(1), arg(0))
	case moves[op] != "":
		l.move(result, l.in(x[0], moves[op], result))
	case broadcasts[op] != "":
		l.emit("MOVD $%s, %s", l.address(x[0].(Mem)), addressReg)
		l.emit("VLD1R (%s), [V%d.%s]", addressReg, result, broadcasts[op])
	case widenings[op] != nil:
		from := l.in(x[0], widenings[op][0], result)
		for _, step := range widenings[op][1:] {
			l.encode(step, result, from)
			from = result
		}
	case packings[op] != nil:
		l.encode(packings[op][0], resultVec, arg(1))
		l.encode(packings[op][1], resultVec, arg(0))
		l.move(result, resultVec)
	case operand.IsIMM8(x[0]):
		n, err := strconv.ParseUint(x[0].Asm()[1:], 0, 8)
		check(err)
		l.withImmediate(op, int(n), result, arg(len(x)-2), x[1])
	case op == "VFMADD213PS":
		l.move(resultVec, l.in(x[0], "FMOVQ", resultVec))
		l.encode("fmla.4s", resultVec, result, arg(1))
		l.move(result, resultVec)
	case op == "VBLENDVPS":
		l.move(resultVec, arg(0))
		l.encode("bsl", resultVec, arg(1), arg(2))
		l.move(result, resultVec)
	case op == "VMASKMOVPS":
		l.encode("eor", resultVec, resultVec, resultVec)
		l.eachLane(arg(1), x[0].(Mem), "VLD1.P 4(%[3]s), V%[1]d.S[%[2]d]", resultVec)
		l.move(result, resultVec)
	default:
		log.Fatalf("neon_vectors.go has no lowering of %s", op)
	}
}

// eachLane loads or stores the lanes of a mask, which are the first ones.
func (l *lowering) eachLane(mask int, memory Mem, format string, v int) {
	l.emit("MOVD $%s, %s", l.address(memory), addressReg)
	for lane := range 4 {
		l.emit("VMOV V%d.S[%d], %s", mask, lane, wordReg)
		l.emit("CBZW %s, 2(PC)", wordReg)
		l.emit(format, v, lane, addressReg)
	}
}

// withImmediate lowers what has the constant n. Only a comparison has a second operand.
func (l *lowering) withImmediate(op string, n, result, x int, second Op) {
	switch {
	case op == "VCMPPS":
		l.compare(n, result, x, l.in(second, "FMOVQ", memoryVec))
	case op == "VPSLLD":
		l.encode("shl.4s", result, x, n)
	case n == 0 && (op == "VPSRLD" || op == "VPSRAD"):
		l.move(result, x)
	case op == "VPSRLD":
		l.encode("ushr.4s", result, x, 32-n)
	case op == "VPSRAD":
		l.encode("sshr.4s", result, x, 32-n)
	case op == "VROUNDPS":
		l.encode([]string{"frintn.4s", "frintm.4s", "frintp.4s"}[n%4], result, x)
	case op == "VCVTPS2PH":
		l.encode("fcvtn.4h", result, x)
	case op == "VPERMILPS" && n == swapHalves:
		l.encode("ext#8", result, x, x)
	case op == "VPERMILPS" && n == swapNeighbours:
		l.encode("rev64.4s", result, x)
	default:
		log.Fatalf("neon_vectors.go has no lowering of %s with %d", op, n)
	}
}

func (l *lowering) compare(predicate, result, x, y int) {
	switch predicate {
	case equal, unequal:
		l.encode("fcmeq.4s", result, x, y)
	case less:
		l.encode("fcmgt.4s", result, y, x)
	case greater:
		l.encode("fcmgt.4s", result, x, y)
	case lessEqual, notLessEqual:
		l.encode("fcmge.4s", result, y, x)
	case unordered:
		l.encode("fcmeq.4s", spareVec, x, x)
		l.encode("fcmeq.4s", result, y, y)
		l.encode("and", result, result, spareVec)
	default:
		log.Fatalf("neon_vectors.go has no comparison %#x", predicate)
	}
	if predicate == unequal || predicate == notLessEqual || predicate == unordered {
		l.encode("not", result, result)
	}
}
