package handlers

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/tensord/tensord/api"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
)

func TestSpecIsValidAndServed(t *testing.T) {
	if err := spec(t).Validate(t.Context()); err != nil {
		t.Error(err)
	}
	newHarness(t).do("GET /openapi.yaml", "").expect(200, "openapi: 3.0.3")
}

func TestRoutesMatchSpec(t *testing.T) {
	describe := func(method, pattern string, role any, query []string) string {
		if !strings.HasPrefix(pattern, "/v1/") {
			query = nil
		}
		slices.Sort(query)
		name, _ := role.(string)
		return method + " " + pattern + " " + name + " " + strings.Join(query, ",")
	}
	served, described := map[string]bool{}, map[string]bool{}
	for _, rt := range newHarness(t).routes() {
		served[describe(rt.method, rt.pattern, rt.role.String(), strings.Fields(strings.ReplaceAll(rt.query, "...", "")))] = true
	}
	for pattern, item := range spec(t).Paths.Map() {
		for method, operation := range item.Operations() {
			var query []string
			for _, parameter := range slices.Concat(item.Parameters, operation.Parameters) {
				if parameter.Value.In == "query" {
					query = append(query, parameter.Value.Name)
				}
			}
			described[describe(method, pattern, operation.Extensions["x-role"], query)] = true
		}
	}
	for line := range served {
		if !described[line] {
			t.Errorf("served but not in the spec: %s", line)
		}
	}
	for line := range described {
		if !served[line] {
			t.Errorf("in the spec but not served: %s", line)
		}
	}
}

func TestErrorCodesMatchSpec(t *testing.T) {
	var mapped, described []string
	for _, code := range fault.Codes() {
		mapped = append(mapped, string(code))
	}
	for _, code := range spec(t).Components.Schemas["ErrorCode"].Value.Enum {
		described = append(described, code.(string))
	}
	slices.Sort(mapped)
	slices.Sort(described)
	if !slices.Equal(mapped, described) {
		t.Errorf("mapped %v\nspec has %v", mapped, described)
	}
}

// Generators turn a plain number into a float32, give inline union members
// arbitrary names, and send a default as if the user had asked for it.
func TestSpecLosesNothingInGeneratedClients(t *testing.T) {
	var check func(path string, ref *openapi3.SchemaRef)
	check = func(path string, ref *openapi3.SchemaRef) {
		if ref == nil || ref.Ref != "" {
			return
		}
		schema := ref.Value
		if schema.Type.Is("number") && schema.Format != "double" || schema.Default != nil {
			t.Errorf("%s is a number without format double, or has a default", path)
		}
		for _, member := range slices.Concat(schema.OneOf, schema.AnyOf) {
			if member.Ref == "" {
				t.Errorf("%s has a member without a name", path)
			}
		}
		for name, property := range schema.Properties {
			check(path+"."+name, property)
		}
		check(path+"[]", schema.Items)
		check(path+".*", schema.AdditionalProperties.Schema)
	}
	for name, schema := range spec(t).Components.Schemas {
		check(name, schema)
	}
	typed := spec(t).Components.Schemas["Attrs"].Value.Properties
	for _, op := range ops.All() {
		for _, attr := range op.Attrs {
			if typed[attr.Name] == nil && !strings.HasPrefix(op.Name, "onnx.") {
				t.Errorf("attr %s of %s is not among %v", attr.Name, op.Name, slices.Sorted(maps.Keys(typed)))
			}
		}
	}
}

func TestGeneratedClientKeepsAllBits(t *testing.T) {
	const large = 1<<53 + 1
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, err := api.NewClientWithResponses(newHarness(t).URL)
	must(err)
	var value api.NestedValue
	must(value.FromInteger(large))
	put, err := client.PutTensorWithResponse(t.Context(), "x", nil, api.InputTensor{Dtype: new(api.DTypeInt64), Data: &api.NestedValues{value}})
	must(err)
	if put.JSON201 == nil || put.JSON201.Bytes != 8 {
		t.Fatalf("upload: %s", put.Body)
	}

	var name, two api.Operand
	must(name.FromName("x"))
	must(two.FromInteger(2))
	ran, err := client.RunOpWithResponse(t.Context(), "add", &api.RunOpParams{Device: new("cuda")}, api.OpRequest{Inputs: &[]*api.Operand{&name, &two}})
	must(err)
	if ran.JSON200 == nil {
		t.Fatalf("add: %s", ran.Body)
	}
	sum, err := (*ran.JSON200.Outputs[0].Data)[0].AsInteger()
	must(err)
	if sum != large+2 || *ran.JSON200.Backend.ReasonCode != api.ReasonCodeNoDriver {
		t.Errorf("add: %s", ran.Body)
	}

	missing, err := client.GetTensorWithResponse(t.Context(), "y", nil)
	must(err)
	if missing.JSONDefault == nil || missing.JSONDefault.Code != api.ErrorCodeTensorNotFound {
		t.Errorf("a missing tensor: %s", missing.Body)
	}
}
