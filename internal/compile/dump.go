package compile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// PassNames lists the passes in their order.
func PassNames() []string {
	names := make([]string, len(passes))
	for i, p := range passes {
		names[i] = p.name
	}
	return names
}

// After returns the graph as the named pass leaves it, one value to a line. From the
// pass "weights" on the graph stays as it is, and comments say what has been decided.
func After(ctx context.Context, name string, g *ir.Graph, target backend.Target, options Options) (string, error) {
	names := PassNames()
	last := slices.Index(names, name)
	if last < 0 {
		return "", fault.Errorf(fault.Invalid, "unknown pass %.40q; use one of %s", name, strings.Join(names, ", "))
	}
	u, err := runPasses(ctx, passes[:last+1], g, target, options)
	if err != nil {
		return "", err
	}
	notes := u.notes(names[:last+1])
	var text strings.Builder
	for _, v := range u.graph.Values {
		text.WriteString(v.String())
		if notes[v.ID] != nil {
			text.WriteString("  // " + strings.Join(notes[v.ID], "; "))
		}
		text.WriteByte('\n')
	}
	text.WriteString("return")
	for _, out := range u.graph.Outputs {
		fmt.Fprintf(&text, " v%d", out.ID)
	}
	return text.String() + "\n", nil
}

// notes lists, by value, what the passes that have run decided about it.
func (u *unit) notes(done []string) [][]string {
	notes := make([][]string, len(u.graph.Values))
	note := func(v *ir.Value, format string, args ...any) {
		notes[v.ID] = append(notes[v.ID], fmt.Sprintf(format, args...))
	}
	for id, isWeight := range u.weights {
		if isWeight {
			note(u.graph.Values[id], "weight")
		}
	}
	for number, g := range u.groups {
		for _, v := range g.nodes() {
			note(v, "kernel %d", number)
		}
	}
	for _, j := range u.jobs {
		root := j.nodes[len(j.nodes)-1]
		for _, launch := range j.launches {
			note(root, "%s", launch.Name)
		}
		if slices.Contains(done, "streams") {
			note(root, "stream %d", j.stream)
		}
		if slices.Contains(done, "buffers") {
			note(root, "writes %v", regions(j.writes))
		}
	}
	return notes
}
