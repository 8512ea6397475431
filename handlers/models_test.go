package handlers

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/testing/onnxtest"
)

const onePair = `{"inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"data":[1,2]}]}`

func TestVersionsPinsAndResidence(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/models/m", onnxtest.Scale(1)).expect(201, `"resident":[]`)
	h.do("PUT /v1/models/m?version=3&pin=true", onnxtest.Scale(3)).expect(201, `"versions":["1","3"]`, `"pin":true`, `"device":"cpu","version":"3"`,
		fmt.Sprintf(`"3":"sha256:%x"`, sha256.Sum256([]byte(onnxtest.Scale(3)))))
	h.do("PUT /v1/models/m?version=0", onnxtest.Scale(3)).expect(400, "from 1 on")
	h.do("POST /v2/models/m/infer", onePair).expect(200, `"data":[3,6]`)
	h.do("DELETE /v1/models/m?version=2", "").expect(404)
	h.do("DELETE /v1/models/m?version=3", "").expect(204)
	for _, loads := range []bool{true, false} {
		answer := h.do("POST /v2/models/m/infer", onePair).expect(200, `"data":[1,2]`)
		if timing := answer.Header.Get("Server-Timing"); strings.Contains(timing, "load;dur=") != loads {
			t.Errorf("Server-Timing is %q", timing)
		}
	}
}

func TestAnUploadNamesTheGraphsThatItBreaks(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/models/z", onnxtest.Scale(2)).expect(201)
	h.do("PUT /v1/models/g", `{"inputs":{"x":{"shape":[-1,2]}},"steps":[{"model":"z"}],"fetch":["y"]}`).expect(201)
	h.do("POST /v2/models/g/infer", onePair).expect(200)
	h.do("POST /v1/run", `{"inputs":{"x":[[1,2]]},"steps":[{"model":"g"}]}`).expect(200)
	h.do("GET /v2/models/z/stats", "").expect(200, `"inference_count":2`, `"execution_count":2`)
	h.do("PUT /v1/models/z", `{"inputs":{"w":{}},"steps":[{"op":"neg","inputs":["w"],"outputs":["y"]}]}`).expect(200, `"breaks":["g"]`)
	h.do("GET /v1/models/g", "").expect(200, "UNAVAILABLE", "no longer fits")
	h.do("GET /v2/models/g/ready", "").expect(400)
}

func TestASizeThatDependsOnValuesShowsAsOpen(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/models/boxes", `{"inputs":{"b":{"shape":[1,-1,4]},"s":{"shape":[1,1,-1]}},
		"steps":[{"op":"onnx.NonMaxSuppression","inputs":["b","s",10],"outputs":["kept"]}]}`).expect(201)
	h.do("GET /v2/models/boxes", "").expect(200, `{"name":"kept","datatype":"INT64","shape":[-1,3]}`)
}

func TestWhatARequestProbablyDidNotMeanGetsAWarning(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/gram", "[1]").expect(201)
	h.do("PUT /v1/models/m", onnxtest.Scale(2)).expect(201)
	for _, c := range []struct{ route, body, warning string }{
		{"POST /v1/run", `{"steps":[{"op":"mul","inputs":["gram",0]}],"store":["gram"]}`, `unused, and "gram" is unchanged`},
		{"POST /v1/run", `{"steps":[{"op":"mul","inputs":["gram",0]}],"store":["gram"],"fetch":["result"]}`, ""},
		{"POST /v1/run", `{"steps":[{"op":"mul","inputs":["gram",0],"outputs":["gram"]}],"store":["gram"]}`, ""},
		{"POST /v2/models/m/infer", `{"parameters":{"output:y":"state"},` + onePair[1:], `"output:y"`},
		{"POST /v2/models/m/infer", `{"parameters":{"store:y":"state"},` + onePair[1:], ""},
	} {
		if got := h.do(c.route, c.body).expect(200).Header.Get("X-Warning"); !strings.Contains(got, c.warning) || got != "" && c.warning == "" {
			t.Errorf("%s gave the warning %q", c.body, got)
		}
	}
	h.do("POST /v1/run", `{"steps":[{"op":"mul","inputs":["gram",0]}],"store":["other"]}`).expect(404, `\"outputs\": [\"other\"]`)
}

func TestASlowRequestIsLoggedWithItsDetails(t *testing.T) {
	h, r := newRecordedHarness(t)
	h.Telemetry.Slow = time.Nanosecond
	h.do("PUT /v1/models/m?version=4", onnxtest.Scale(2)).expect(201)
	h.do("POST /v2/models/m/infer", onePair).expect(200)
	h.settle()
	_, line, _ := strings.Cut(r.logged(), "slow request")
	for _, part := range []string{`"model":"m"`, `"version":"4"`, `"load_ms":`, `"batch_rows":1`, `"inputs":"x[1,2]"`, `"outputs":"y[1,2]"`} {
		if !strings.Contains(line, part) {
			t.Errorf("the log lacks %s: %s", part, line)
		}
	}
	h.do("GET /metrics", "").expect(200, `tensord_model_request_duration_seconds_count{model="m",version="4"} 1`,
		`tensord_model_loads_total{device="cpu",model="m",version="4"} 1`)
}
