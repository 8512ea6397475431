package handlers

import (
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/onnxtest"
)

func TestAnUploadTakesOptionsInItsBody(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/x", `{"data":[1],"device":"cuda","strict":true}`).expect(503, "strict_fallback").expectHeaders("X-Backend-Requested: cuda")
	h.do("PUT /v1/tensors/x?device=cuda", `{"data":[1],"device":"cpu"}`).expect(400, "give it once")
	h.do("PUT /v1/tensors/x", `{"data":[1],"persist":true}`, "X-Session: s").expect(400, "persist")
	h.do("PUT /v1/tensors/x", `{"data":[1],"stirct":true}`).expect(400, "stirct")
	h.do("GET /v1/tensors/x", "").expect(404)
	h.do("PUT /v1/tensors/x", `{"device":"cpu","data":[1],"ttl":"1h"}`).expect(201, "expires_at").expectHeaders("X-Backend-Requested: cpu")
	h.do("POST /v1/ops/neg", `{"inputs":[{"data":[1],"strict":true}]}`).expect(400, "strict")
}

func TestNoGuardIsIgnored(t *testing.T) {
	h := newHarness(t)
	h.loadScale(2, "{}")
	inferWith := func(fields string) *answer {
		return h.do("POST /v2/models/m/infer", strings.Replace(rowsOf(1, 3), "{", "{"+fields+",", 1))
	}
	inferWith(`"strict":true`).expect(400, "strict", "parameters")
	inferWith(`"parameters":{"store:y":"x","persist":true}`).expect(400, "--data")
	for _, header := range []string{`If-Match: "1"`, "If-None-Match: *"} {
		h.do("POST /v1/ops/neg", `{"inputs":[1],"store":["x"]}`, header).expect(400, "if_version")
		h.do("POST /v1/run", `{"inputs":{"x":1},"store":["x"]}`, header).expect(400, "if_version")
		h.do("PUT /v1/models/m", onnxtest.Scale(5), header).expect(400, "guards only")
	}
	h.do("GET /v1/tensors/x", "").expect(404)

	inferWith(`"parameters":{"store:y":"x","ttl":"1h"}`).expect(200)
	h.do("GET /v1/tensors/x", "").expect(200, "expires_at")
	h.do("GET /v1/tensors/x/data", "").expect(200, "[6,6]")
}

func TestSlipsGetAdviceThatFits(t *testing.T) {
	const form = "Content-Type: application/x-www-form-urlencoded"
	h := newHarness(t)
	h.do("PUT /v1/tensors/x", "5", form).expect(400, `{\"data\": 5}`)
	h.do("PUT /v1/tensors/x", `{"data": 5}`, form).expect(201)
	h.do("PUT /v1/models/m", strings.NewReplacer("\n", "", "\r", "").Replace(onnxtest.Scale(2)), form).expect(400, "curl -T file")
	h.do("PUT /v1/models/m", onnxtest.Scale(2), form).expect(201)
	h.do("POST /v1/ops/add", `{"inputs":["x","-Infinity"]}`).expect(404, `{\"data\": \"-Infinity\"}`)
	h.do("POST /v1/ops/add", `{"inputs":["x",{"data":"-Infinity"}]}`).expect(200, `["-Infinity"]`)
	h.do("DELETE /v1/tensors/x", "", "X-Session: s").expect(404, "leave out X-Session")
	h.do("DELETE /v1/tensors/y", "").expect(404, "lists them")
	h.do("GET /v1/tensors", "", "Sec-Fetch-Site: cross-site").expect(403, "only with CORS")
	h.do("POST /v1/run/", "").expect(404, `but there is \"/v1/run\"`)
	h.do("GET //v1/tensors/x", "").expect(404, `but there is \"/v1/tensors/x\"`)
}
