// Package api holds the types of tensord's HTTP interface and a client for it,
// generated from openapi.yaml. InputTensorOf, Values, InferInputOf and
// InferValues convert between its tensors and Go slices.
//
// Other programs may import it: its exported names keep working in later releases.
package api

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -config oapi-codegen.yaml ../openapi.yaml
