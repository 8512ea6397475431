// Package tensord embeds the OpenAPI description of the server's HTTP interface.
package tensord

import _ "embed"

// OpenAPI is the text of openapi.yaml.
//
//go:embed openapi.yaml
var OpenAPI string
