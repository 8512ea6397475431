package handlers

import (
	"encoding/json"
	"net/http"

	"github.com/tensord/tensord/internal/ops"
)

type operatorInfo struct {
	Name     string          `json:"name"`
	Summary  string          `json:"summary"`
	Inputs   []operatorInput `json:"inputs"`
	Attrs    []operatorAttr  `json:"attrs"`
	Outputs  []string        `json:"outputs"`
	Example  json.RawMessage `json:"example,omitempty"`
	Backends []string        `json:"backends"`
}

type operatorInput struct {
	Name     string `json:"name"`
	Optional bool   `json:"optional"`
	Variadic bool   `json:"variadic"`
}

type operatorAttr struct {
	Name     string          `json:"name"`
	Type     ops.AttrType    `json:"type"`
	Required bool            `json:"required"`
	Default  json.RawMessage `json:"default,omitempty"`
}

func (s *Server) listOperators(c *call) error {
	onHost, err := ops.Select(s.CPUOps)
	if err != nil {
		return err
	}
	var infos []operatorInfo
	for _, op := range ops.All() {
		info := operatorInfo{
			Name: op.Name, Summary: op.Summary, Inputs: []operatorInput{}, Attrs: []operatorAttr{},
			Outputs: append([]string{}, op.Outputs...), Example: json.RawMessage(op.Example), Backends: []string{"cpu", "cuda"},
		}
		if onHost[op.Name] {
			info.Backends = info.Backends[:1]
		}
		for _, input := range op.Inputs {
			info.Inputs = append(info.Inputs, operatorInput(input))
		}
		for _, attr := range op.Attrs {
			info.Attrs = append(info.Attrs, operatorAttr{attr.Name, attr.Type, attr.Required, json.RawMessage(attr.Default)})
		}
		infos = append(infos, info)
	}
	return c.json(http.StatusOK, map[string][]operatorInfo{"ops": infos})
}
