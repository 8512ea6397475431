package promise_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/tensord/tensord/internal/testing/promise"
)

// surface lists what an API's description lets a client send, and expect.
type surface struct {
	lines []string
	// demands holds what a request must have, by where.
	demands map[string][]string
	seen    map[string]bool
}

func (s *surface) add(words ...any) {
	s.lines = append(s.lines, strings.TrimSpace(fmt.Sprintln(words...)))
}

func (s *surface) demand(where, what string) {
	s.add(where, "may demand", what)
	s.demands[where] = append(s.demands[where], what)
}

// The handlers' tests hold the server to the description, so this holds it to the release's.
func TestPromiseOfRoutesAndFields(t *testing.T) {
	spec, err := openapi3.NewLoader().LoadFromFile("../../../openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	s := &surface{demands: map[string][]string{}, seen: map[string]bool{}}
	for route, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			s.operation(method+" "+route, operation, item.Parameters)
		}
	}
	promised := promise.Check(t, "testdata/http.txt", s.lines, " may demand ")
	for where, all := range s.demands {
		for _, what := range all {
			if slices.Contains(promised, where) && !slices.Contains(promised, where+" may demand "+what) {
				t.Errorf("%s now demands %s", where, what)
			}
		}
	}
}

func (s *surface) operation(name string, operation *openapi3.Operation, shared openapi3.Parameters) {
	s.add(name)
	for _, p := range slices.Concat(shared, operation.Parameters) {
		s.schema("request", name+" "+p.Value.In+" "+p.Value.Name, p.Value.Schema)
		if p.Value.Required {
			s.demand(name, p.Value.Name)
		}
	}
	if body := operation.RequestBody; body != nil {
		for kind, content := range body.Value.Content {
			s.schema("request", name+" body "+kind, content.Schema)
		}
	}
	for status, answer := range operation.Responses.Map() {
		for header := range answer.Value.Headers {
			s.add(name, status, "header", header)
		}
		for kind, content := range answer.Value.Content {
			s.schema("answer", name+" "+status+" "+kind, content.Schema)
		}
	}
}

func (s *surface) schema(direction, where string, ref *openapi3.SchemaRef) {
	if ref == nil {
		s.add(where)
		return
	}
	if ref.Ref != "" {
		s.add(where, "is", path.Base(ref.Ref))
		where = direction + " " + path.Base(ref.Ref)
		if s.seen[where] {
			return
		}
		s.seen[where] = true
	}
	schema := ref.Value
	if len(schema.Properties) > 0 {
		s.add(where)
	}
	for _, kind := range schema.Type.Slice() {
		s.add(where, "is", kind)
	}
	for _, value := range schema.Enum {
		s.add(where, "may be", value)
	}
	for _, field := range schema.Required {
		if direction == "request" {
			s.demand(where, field)
		} else {
			s.add(where, "always has", field)
		}
	}
	for field, inner := range schema.Properties {
		s.schema(direction, where+"."+field, inner)
	}
	for _, inner := range slices.Concat(schema.AllOf, schema.OneOf, schema.AnyOf) {
		s.schema(direction, where, inner)
	}
	for _, inner := range []*openapi3.SchemaRef{schema.Items, schema.AdditionalProperties.Schema} {
		if inner != nil {
			s.schema(direction, where+"[]", inner)
		}
	}
}
