package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// DOT returns the plan for Graphviz: a column for each stream, and dashed edges for events and barriers.
func (p *Plan) DOT() string { return Profile{Plan: p}.DOT() }

// DOT returns the plan for Graphviz, with each step's start and duration.
func (p Profile) DOT() string {
	var text strings.Builder
	fmt.Fprintf(&text, "digraph plan {\n  label=%s;\n  labelloc=t;\n  node [shape=box, fontname=monospace];\n", dotLabel(p.Plan.heading()))
	streams := map[int][]int{}
	for i, step := range p.Plan.Steps {
		streams[step.Stream()] = append(streams[step.Stream()], i)
	}
	ids, nodes := slices.Sorted(maps.Keys(streams)), p.Plan.nodesByID()
	for _, id := range ids {
		fmt.Fprintf(&text, "  subgraph \"cluster_%d\" {\n    label=\"stream %d\";\n", id, id)
		for n, i := range streams[id] {
			fmt.Fprintf(&text, "    s%d [%s];\n", i, p.dotAttributes(i, nodes))
			if n > 0 {
				fmt.Fprintf(&text, "    s%d -> s%d;\n", streams[id][n-1], i)
			}
		}
		text.WriteString("  }\n")
	}
	crossing := func(from, to int) { fmt.Fprintf(&text, "  s%d -> s%d [style=dashed];\n", from, to) }
	records := map[int]int{}
	for i, step := range p.Plan.Steps {
		switch s := step.(type) {
		case EventRecord:
			records[s.EventID] = i
		case EventWait:
			if record, ok := records[s.EventID]; ok {
				crossing(record, i)
			}
		case Barrier:
			for _, id := range ids {
				next, onOwnStream := slices.BinarySearch(streams[id], i)
				if !onOwnStream && next > 0 {
					crossing(streams[id][next-1], i)
				}
				if !onOwnStream && next < len(streams[id]) {
					crossing(i, streams[id][next])
				}
			}
		}
	}
	for _, r := range p.Plan.Repeats {
		fmt.Fprintf(&text, "  s%d -> s%d [label=\"%d times\", constraint=false];\n", r.End-1, r.First, r.Rounds)
	}
	text.WriteString("}\n")
	return text.String()
}

func (p Profile) dotAttributes(i int, nodes map[int]Node) string {
	step := p.Plan.Steps[i]
	lines := append([]string{step.String()}, describeNodes(step, nodes)...)
	if i < len(p.Timings) {
		lines = append(lines, fmt.Sprintf("at %.1f us for %.1f us", micros(p.Timings[i].Start), micros(p.Timings[i].Duration)))
	}
	if step.IsCompute() {
		return "label=" + dotLabel(lines...) + ", style=filled, fillcolor=lightblue"
	}
	return "label=" + dotLabel(lines...)
}

// Graphviz reads entities in labels, so an ampersand is escaped too.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;", "\n", `\n`)

func dotLabel(lines ...string) string {
	return `"` + dotEscapes.Replace(strings.Join(lines, "\n")) + `"`
}
