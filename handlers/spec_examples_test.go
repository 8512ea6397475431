package handlers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

// exampleOf returns the example of a body's JSON form, or else of its only form.
func exampleOf(content openapi3.Content) any {
	form := cmp.Or(content[typeJSON], content[slices.Min(slices.Collect(maps.Keys(content)))])
	if form.Example == nil && form.Schema != nil {
		return form.Schema.Value.Example
	}
	return form.Example
}

// exampleRequest returns an operation's path and body, as the dashboard's reference shows them.
func exampleRequest(t *testing.T, pattern, method string) (line, body string) {
	t.Helper()
	item := spec(t).Paths.Value(pattern)
	operation := item.GetOperation(method)
	for _, parameter := range slices.Concat(item.Parameters, operation.Parameters) {
		if p := parameter.Value; p.In == "path" {
			if p.Example == nil {
				t.Errorf("%s has no example", p.Name)
			}
			pattern = strings.ReplaceAll(pattern, "{"+p.Name+"}", fmt.Sprint(p.Example))
		}
	}
	if operation.RequestBody != nil {
		text, err := json.Marshal(exampleOf(operation.RequestBody.Value.Content))
		body = string(text)
		if err != nil || body == "null" {
			t.Errorf("the body has no example: %v", err)
		}
	}
	return method + " " + pattern, body
}

// TestSpecIsValidAndServed checks the examples against their schemas.
func TestEveryOperationHasAnExampleThatWorks(t *testing.T) {
	otherStatus := map[string]int{
		"clearDevice": http.StatusNotFound,   // the harness watches no devices
		"openStream":  http.StatusBadRequest, // it needs an upgrade
	}
	h := newHarness(t, withTelemetry(t, nil))
	for pattern, item := range spec(t).Paths.Map() {
		for method, operation := range item.Operations() {
			t.Run(operation.OperationID, func(t *testing.T) {
				if operation.OperationID == "" || operation.Summary == "" {
					t.Errorf("%s %s lacks an id or a summary", method, pattern)
				}
				for status, response := range operation.Responses.Map() {
					if content := response.Value.Content; len(content) > 0 && exampleOf(content) == nil {
						t.Errorf("the answer %s has no example", status)
					}
				}
				h := h
				if slices.Contains(operation.Tags, "tasks") {
					h = serving(t, "bert")
				}
				if strings.Contains(pattern, "rerank") || pattern == "/predict" {
					h = serving(t, "bert-reranker")
				}
				if slices.Contains(operation.Tags, "generation") {
					h = generating(t)
				}
				h.t = t
				h.do(exampleRequest(t, "/v1/tensors/{name}", http.MethodPut))
				h.do(exampleRequest(t, "/v1/models/{name}", http.MethodPut))
				h.do("PUT /v1/tensors/own", "[1]", "X-Session: job-7")
				got := h.do(exampleRequest(t, pattern, method))
				if want, found := otherStatus[operation.OperationID]; found {
					got.expect(want)
				} else if got.StatusCode >= http.StatusMultipleChoices {
					t.Errorf("its example is refused: %s", got.body)
				}
			})
		}
	}
}
