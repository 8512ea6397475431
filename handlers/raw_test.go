package handlers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/tensor"
)

func TestRunsTakeAndGiveRawTensors(t *testing.T) {
	h := newHarness(t)
	send := func(line, text, raw string) *answer {
		return h.do(line, text+raw, fmt.Sprint("Inference-Header-Content-Length: ", len(text)))
	}
	const x = `{"dtype":"int16","shape":[2],"binary_data_size":4}`
	const run = `{"inputs":{"x":` + x + `},"steps":[{"op":"sub","inputs":["x",` + x + `]}]}`
	const raw = "\x05\x00\x07\x00" + "\x01\x00\x02\x00"

	ran := send("POST /v1/run", run, raw).expect(200, `"shape":[2],"binary_data_size":4}`, `"backend"`)
	if length, _ := strconv.Atoi(ran.Header.Get("Inference-Header-Content-Length")); ran.body[length:] != "\x04\x00\x05\x00" {
		t.Errorf("after %d bytes of JSON: %q", length, ran.body[length:])
	}
	send("POST /v1/run?encoding=base64", run, raw).expect(200, `"base64":"BAAFAA=="`)
	send("POST /v1/run?format=csv", run, raw).expect(200, "4\n5\n")
	send("POST /v1/plan", run, raw).expect(200, `"steps"`)
	send("POST /v1/ops/neg", `{"inputs":[`+x+`],"store":["y"]}`, raw[:4]).expect(200, `"outputs":[]`).expectHeaders("Inference-Header-Content-Length:")
	h.do("GET /v1/tensors/y/data", "").expect(200, "[-5,-7]")

	send("POST /v1/run", run, raw[:7]).expect(400, "only 3 bytes are left")
	send("POST /v1/run", run, raw+"\x00").expect(400, "1 bytes follow the JSON")
	send("POST /v1/run", "", "").expect(400)
	h.do("POST /v1/run", run, "Inference-Header-Content-Length: 1000").expect(400, "the whole body has only")
}

// Bodies this large take turns in the same memory, and the JSON's length decides how far their tensors move.
func TestLargeRawInferencesEachGetTheirOwnAnswer(t *testing.T) {
	h := newHarness(t)
	h.loadScale(2, "{}")
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			for round := range 8 {
				rows, value := 20_000-round, float32(1+8*client+round)
				filled := func(x float32) string {
					return string(tensor.Of(tensor.Shape{rows, 2}, slices.Repeat([]float32{x, -x}, rows)...).Data)
				}
				text := fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":[%d,2],"parameters":{"binary_data_size":%d}}],`+
					`"parameters":{"binary_data_output":true}}%*s`, rows, 8*rows, round, "")
				got := h.do("POST /v2/models/m/infer", text+filled(value), fmt.Sprint("Inference-Header-Content-Length: ", len(text))).expect(200)
				if !strings.HasSuffix(got.body, filled(2*value)) {
					t.Errorf("client %d got a wrong answer in round %d", client, round)
				}
			}
		})
	}
	clients.Wait()
}
