package browsertest

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
)

func TestAnUploadOffersItsOptionsFirst(t *testing.T) {
	s := startServer(t, "--data", t.TempDir())
	p := openPage(t, s)
	p.visit("tensors")
	p.drop(writeFile(t, "数据.json", "[1, 2]"))
	first := p.value(".upload .name")
	p.set(".upload [name=dtype]", "int8")
	p.click(".upload [name=persist]")
	p.click(".upload form button")
	p.see(".details", first, "int8", "on disk")
	p.holds(`!document.querySelector(".upload")`)

	p.drop(writeFile(t, "模型.json", "[3]"))
	if second := p.value(".upload .name"); second == first {
		t.Errorf("two files are both called %q", first)
	}
	p.set(".upload .name", "mine")
	p.set(".upload [name=ttl]", "1h")
	p.click(".upload form button")
	p.see(".details", "mine", "in memory until")
}

func TestATensorOfASafetensorsFileIsPicked(t *testing.T) {
	var entries []string
	var data []byte
	for i := range 30 {
		entries = append(entries, fmt.Sprintf(`"layer.%d": {"dtype": "U8", "shape": [1], "data_offsets": [%[1]d, %d]}`, i, i+1))
		data = append(data, byte(100+i))
	}
	header := "{" + strings.Join(entries, ",") + "}"
	p := openPage(t, startServer(t))
	p.visit("tensors")
	p.drop(writeFile(t, "weights.safetensors", string(binary.LittleEndian.AppendUint64(nil, uint64(len(header))))+header+string(data)))
	p.set(".upload [name=key]", "layer.29")
	p.click(".upload form button")
	p.see(".details", "layer.29", "129")
}

func TestCloseValuesDifferAndNewOnesAreShown(t *testing.T) {
	s := startServer(t)
	s.do("PUT /v1/tensors/pressure", "[101325, 101326.5, 101329, 101327.5]")
	p := openPage(t, s)
	p.visit("tensors/pressure")
	p.see(".details", "Mean 101327 ")
	p.press("Histogram")
	p.see(".bars [aria-label='101325 to 101325.1: 1 value']")
	s.do("PUT /v1/tensors/pressure", "[1, 2, 6]")
	p.see(".details", "Mean 3 ")
	p.see(".bars", "3 values")
}

func TestFilterReachesBeyondTheListedTensors(t *testing.T) {
	s := startServer(t)
	for _, prefix := range []string{"a", "b"} {
		var inputs, names []string
		for i := range 5001 {
			names = append(names, fmt.Sprintf(`"%s%04d"`, prefix, i))
			inputs = append(inputs, fmt.Sprintf("%s: %d", names[i], i))
		}
		s.do("POST /v1/run", fmt.Sprintf(`{"inputs": {%s}, "store": [%s]}`, strings.Join(inputs, ","), strings.Join(names, ",")))
	}
	p := openPage(t, s)
	p.visit("tensors")
	p.see(".view", "more than 10,000", "1–50 of 10,000")
	p.set("[type=search]", "b5000")
	p.see("tbody", "b5000")
	p.set("[type=search]", "")
	p.see(".view", "1–50 of 10,000")
	p.visit("tensors/b5000")
	p.see(".details .scalar", "5000")
}
