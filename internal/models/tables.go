package models

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// TakesTables reports whether each of the model's inputs is one or more columns with a row for each record.
func (v *Version) TakesTables() bool {
	isColumns := func(p engine.Port) bool {
		return p.DType.Valid() && !p.AnyRank && (len(p.Shape) == 1 || len(p.Shape) == 2 && p.Shape[1] > 0)
	}
	inputs := v.requiredInputs()
	return v.Task == nil && len(inputs) > 0 && !slices.ContainsFunc(inputs, func(p engine.Port) bool {
		return !isColumns(p) || len(inputs) > 1 && columnsOf(p) == nil
	})
}

func (v *Version) requiredInputs() []engine.Port {
	return slices.DeleteFunc(slices.Clone(v.Model.Inputs), func(p engine.Port) bool { return p.Optional })
}

// columnsOf returns the names of an input's columns, or nil if it is a matrix that has none.
func columnsOf(p engine.Port) []string {
	if p.Labels == nil && p.Shape[1:].Elements() == 1 {
		return []string{p.Name}
	}
	return p.Labels
}

// TableColumns returns the columns that a table needs: nil if the model takes no table, and none if it takes any in their order.
func (v *Version) TableColumns() []string {
	if !v.TakesTables() {
		return nil
	}
	names := []string{}
	for _, port := range v.requiredInputs() {
		names = append(names, columnsOf(port)...)
	}
	return names
}

// TableModel returns the name of the only loaded model that takes tables.
func (r *Repository) TableModel() (string, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var names []string
	for name, e := range r.entries {
		if last := len(e.versions) - 1; last >= 0 && e.versions[last].TakesTables() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	switch len(names) {
	case 0:
		return "", fault.Errorf(fault.ModelNotFound, "no model is loaded that takes tables")
	case 1:
		return names[0], nil
	}
	return "", invalidf(`more than one model takes tables; name one as "model" or with ?model=: %.500s`, strings.Join(names, ", "))
}

// TableInputs makes the model's inputs of a table's columns, by their names. Where the model's only
// input has none that the table could match, the columns go in their order, and a warning says so.
func (v *Version) TableInputs(t *tensor.Table) (inputs []engine.Input, warning string, err error) {
	if !v.TakesTables() {
		return nil, "", invalidf("model %q takes no table, but tensors at POST /v2/models/%[1]s/infer", v.Model.Name)
	}
	ports, places := v.requiredInputs(), map[string]int{}
	var named []int // without the index that pandas and R write
	for i, name := range t.Names {
		if _, twice := places[name]; twice && name != "" {
			return nil, "", invalidf("the table has the column %.100q twice", name)
		}
		places[name] = i
		if name != "" {
			named = append(named, i)
		}
	}
	for _, port := range ports {
		columns, missing := findColumns(columnsOf(port), places)
		if width := port.Shape[1:].Elements(); len(ports) == 1 && port.Labels == nil && len(columns) < width {
			if len(named) != width {
				return nil, "", invalidf("model %q has no names for its %d columns, and so takes them in their order, but the table has %d", v.Model.Name, width, len(named))
			}
			columns, warning = named, "the model has no names for its columns, so they were taken in their order"
		} else if len(missing) > 0 {
			return nil, "", missingColumns(missing, t.Names, ports)
		}
		given, err := t.Tensor(port.DType, columns)
		if err != nil {
			return nil, "", &fault.Error{Code: fault.Invalid, Err: err}
		}
		given.Shape = given.Shape[:len(port.Shape)]
		inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: given}})
	}
	return inputs, warning, nil
}

func findColumns(names []string, places map[string]int) (columns []int, missing []string) {
	for _, name := range names {
		if at, found := places[name]; found {
			columns = append(columns, at)
		} else {
			missing = append(missing, name)
		}
	}
	return columns, missing
}

// missingColumns also lists those that the model does not take, among which a misspelt one shows.
func missingColumns(missing, given []string, ports []engine.Port) error {
	const mostListed = 10
	taken := map[string]bool{"": true}
	for _, port := range ports {
		for _, name := range columnsOf(port) {
			taken[name] = true
		}
	}
	text := fmt.Sprintf("the table lacks the columns %.100q", missing[:min(len(missing), mostListed)])
	if unused := slices.DeleteFunc(slices.Clone(given), func(name string) bool { return taken[name] }); len(unused) > 0 {
		text += fmt.Sprintf("; it has %.100q, which the model does not take", unused[:min(len(unused), mostListed)])
	}
	return invalidf("%s", text)
}
