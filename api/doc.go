// Package api holds the types of tensord's HTTP interface and a client for it,
// generated from openapi.yaml. The client's Upload, Download, InferTensors and
// RunTensors move tensors as raw bytes. For the generated calls, which send JSON,
// InputTensorOf, Values, InferInputOf and InferValues convert Go slices.
//
// Other programs may import it: its exported names keep working in later releases.
package api

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -config oapi-codegen.yaml ../openapi.yaml
