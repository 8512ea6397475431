package plan

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// nested fills 24 bytes, and twice copies 12 of them on, 4 at a time, to stack them.
func nested() *Plan {
	move := func(from, to Region) Step { return Memcpy{Dir: DeviceToDevice, From: from, To: to} }
	return &Plan{Streams: 2, Steps: []Step{
		Memset{To: arena(0, 24)},
		move(arena(0, 12), arena(100, 12)),
		move(arena(100, 4), arena(200, 4)),
		move(arena(200, 4), arena(300, 4)),
		move(arena(300, 12), arena(400, 12)),
		KernelLaunch{Nodes: []int{}, Reads: []Region{arena(400, 24)}},
	}, Repeats: []Repeat{{First: 1, End: 5, Rounds: 2, Scans: 1, Stacks: 1}, {First: 2, End: 4, Rounds: 3, Scans: 1, Stacks: 1}}}
}

func TestRepeatsAreIssuedInOrder(t *testing.T) {
	p := nested()
	var got []string
	for i, shift := range p.Issued() {
		if move, ok := p.Steps[i].(Memcpy); ok {
			move = move.Shifted(shift)
			got = append(got, fmt.Sprint(move.From.Offset, ">", move.To.Offset))
		}
	}
	inner := "100>200 200>300 104>200 200>304 108>200 200>308"
	if want := "0>100 " + inner + " 300>400 12>100 " + inner + " 300>412"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestRepeatsAreValidatedOverAllRounds(t *testing.T) {
	if err := nested().Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*Plan){
		"nothing has written byte 24":  func(p *Plan) { p.Repeats[0].Rounds = 3 },
		"nothing has written byte 412": func(p *Plan) { p.Repeats[0].Stacks = 0 },
		"crosses the end":              func(p *Plan) { p.Repeats[1].End = 6 },
		"out of order":                 func(p *Plan) { p.Repeats[0], p.Repeats[1] = p.Repeats[1], p.Repeats[0] },
		"on the repeat's stream":       func(p *Plan) { p.Steps[3] = Memset{StreamID: 1} },
		"is no launch":                 func(p *Plan) { p.Steps[3] = Barrier{} },
	} {
		p := nested()
		spoil(p)
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRepeatsShowInEachFormat(t *testing.T) {
	p := nested()
	if text := p.String() + p.DOT(); !strings.Contains(text, "repeat steps 2 to 3, 3 times") || !strings.Contains(text, `s4 -> s1 [label="2 times"`) {
		t.Error(text)
	}
	var read Plan
	encoded, err := json.Marshal(p)
	if err == nil {
		err = json.Unmarshal(encoded, &read)
	}
	if err != nil || fmt.Sprintf("%#v", read.Repeats) != fmt.Sprintf("%#v", p.Repeats) {
		t.Errorf("read %v, %v", read.Repeats, err)
	}
	clone := p.Clone()
	clone.Repeats[0].Rounds++
	if clone.Equal(p) {
		t.Error("a clone shares its repeats, or Equal overlooks them")
	}
}
