package plan

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	maxNameRunes = 80
	// maxListedNodes keeps a kernel that fuses a long chain to a readable line.
	maxListedNodes = 8
)

// printable cuts users' text short, and escapes all that a terminal would act on.
func printable(text string) string {
	quoted := fmt.Sprintf("%.*q", maxNameRunes, text)
	if len(text) > maxNameRunes && quoted != fmt.Sprintf("%.*q", maxNameRunes+1, text) {
		return quoted[1:len(quoted)-1] + "..."
	}
	return quoted[1 : len(quoted)-1]
}

// String returns the plan as text: a heading, then a line for each step.
func (p *Plan) String() string { return Profile{Plan: p}.String() }

// String returns the plan as text, with each step's start and duration.
func (p Profile) String() string {
	var text strings.Builder
	fmt.Fprintln(&text, p.Plan.heading())
	nodes := p.Plan.nodesByID()
	width := len(strconv.Itoa(len(p.Plan.Steps)))
	for i, step := range p.Plan.Steps {
		for _, r := range p.Plan.Repeats {
			if r.First == i {
				fmt.Fprintf(&text, "repeat %v:\n", r)
			}
		}
		fmt.Fprintf(&text, "%*d  stream %d  ", width, i, step.Stream())
		if i < len(p.Timings) {
			fmt.Fprintf(&text, "at %9.1f us for %8.1f us  ", micros(p.Timings[i].Start), micros(p.Timings[i].Duration))
		}
		text.WriteString(step.String())
		if work := describeNodes(step, nodes); len(work) > 0 {
			text.WriteString("  # " + strings.Join(work, ", "))
		}
		text.WriteByte('\n')
	}
	return text.String()
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (p *Plan) heading() string {
	return fmt.Sprintf("backend=%s steps=%d streams=%d peak_bytes=%d", printable(p.Backend), len(p.Steps), p.Streams, p.PeakBytes)
}

func (p *Plan) nodesByID() map[int]Node {
	nodes := make(map[int]Node, len(p.Nodes))
	for _, node := range p.Nodes {
		nodes[node.ID] = node
	}
	return nodes
}

// describeNodes names the work of a step, and gives a name that neighbours share only once.
func describeNodes(step Step, nodes map[int]Node) []string {
	var work []string
	ids, lastName := nodesOf(step), ""
	for i, id := range ids {
		if i == maxListedNodes {
			return append(work, fmt.Sprintf("and %d more", len(ids)-i))
		}
		node, ok := nodes[id]
		if !ok {
			continue
		}
		text := printable(node.Op)
		if node.Name != "" && node.Name != lastName {
			text += " (" + printable(node.Name) + ")"
		}
		work, lastName = append(work, text), node.Name
	}
	return work
}
