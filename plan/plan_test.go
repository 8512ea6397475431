package plan

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func arena(offset, size int) Region { return Region{Space: Arena, Offset: offset, Size: size} }

// branches has every kind of step, and two streams that an event joins at each end.
func branches() *Plan {
	return &Plan{
		Backend: "cuda:0", Streams: 2, PeakBytes: 768,
		Nodes: []Node{{0, "input", "x"}, {1, "exp", "left"}, {2, "neg", ""}, {3, "argsort", "last"}},
		Steps: []Step{
			Memcpy{0, 0, HostToDevice, Region{Space: HostInput, Size: 16}, arena(0, 16)},
			EventRecord{0, 0},
			KernelLaunch{0, []int{1}, "exp_f32", LaunchConfig{[3]int{1, 1, 1}, [3]int{32, 1, 1}, 8}, []Region{arena(0, 16)}, []Region{arena(256, 16)}},
			EventWait{1, 0},
			Memset{1, 2, arena(272, 16), 0},
			KernelLaunch{1, []int{2}, "neg_f32", LaunchConfig{}, []Region{arena(0, 16), arena(272, 16)}, []Region{arena(272, 16)}},
			EventRecord{1, 1},
			EventWait{0, 1},
			Memcpy{0, 3, DeviceToHost, arena(256, 32), Region{Space: HostArena, Size: 32}},
			HostCallback{0, 3, "argsort", []Region{{Space: HostArena, Size: 32}}, []Region{{Space: HostOutput, Size: 64}}},
			Barrier{0, 3},
		},
	}
}

func TestStepsCompareAndClone(t *testing.T) {
	p := branches()
	for i, step := range p.Steps {
		if _, launch := step.(KernelLaunch); step.IsCompute() != launch || !strings.HasPrefix(step.String(), step.Tag()) {
			t.Errorf("%v: IsCompute is %v, Tag is %q", step, step.IsCompute(), step.Tag())
		}
		for j, other := range p.Steps {
			if step.Equal(other.Clone()) != (i == j) {
				t.Errorf("%v equals %v: %v", step, other, i != j)
			}
		}
	}
	for name, change := range map[string]func(*Plan){
		"node":           func(p *Plan) { p.Nodes[0].Name = "y" },
		"launch nodes":   func(p *Plan) { p.Steps[2].(KernelLaunch).Nodes[0]++ },
		"launch reads":   func(p *Plan) { p.Steps[2].(KernelLaunch).Reads[0].Size++ },
		"callback write": func(p *Plan) { p.Steps[9].(HostCallback).Writes[0].Size++ },
	} {
		clone := p.Clone()
		change(clone)
		if clone.Equal(p) || !p.Equal(branches()) {
			t.Errorf("a change of the clone's %s is missed, or reaches the original", name)
		}
	}
}

func TestJSONHasTheDocumentedFieldsAndReadsBack(t *testing.T) {
	data, err := json.Marshal(branches())
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`{"backend":"cuda:0","streams":2,"peak_bytes":768,"nodes":[{"id":0,"op":"input","name":"x"},`,
		`{"kind":"kernel_launch","stream":0,"nodes":[1],"function_name":"exp_f32","config":{"grid":[1,1,1],"block":[32,1,1],"shared_bytes":8}}`,
		`{"kind":"memcpy","stream":0,"node":0,"dir":"h2d","size_bytes":16}`,
		`{"kind":"memset","stream":1,"node":2,"size_bytes":16,"value":0}`,
		`{"kind":"event_record","stream":0,"event_id":0}`,
		`{"kind":"event_wait","stream":1,"event_id":0}`,
		`{"kind":"host_callback","stream":0,"node":3,"label":"argsort"}`,
		`{"kind":"barrier","stream":0,"node":3}`,
	} {
		if !strings.Contains(string(data), want) {
			t.Errorf("%s lacks %s", data, want)
		}
	}
	var read Plan
	if err := json.Unmarshal(data, &read); err != nil || read.Validate() != nil || read.String() != branches().String() {
		t.Errorf("read back as %v: %v, %v", &read, err, read.Validate())
	}
	for _, bad := range []string{`{"steps":[{"kind":"jump"}]}`, `{"steps":[{"kind":"memcpy"}]}`} {
		if json.Unmarshal([]byte(bad), &read) == nil {
			t.Errorf("%s was read", bad)
		}
	}
}

func TestProfileShowsTimings(t *testing.T) {
	profile := Profile{Plan: branches()}
	for i := range profile.Plan.Steps {
		profile.Timings = append(profile.Timings, Timing{time.Duration(i) * time.Millisecond, 1501})
	}
	data, _ := json.Marshal(profile)
	var read Profile
	if err := json.Unmarshal(data, &read); err != nil || !slices.Equal(read.Timings, profile.Timings) {
		t.Errorf("%s reads back as %v: %v", data, read.Timings, err)
	}
	for _, text := range []string{profile.String(), profile.DOT()} {
		if !regexp.MustCompile(`at +2000.0 us for +1.5 us`).MatchString(text) {
			t.Errorf("no timing in %s", text)
		}
	}
}

func TestUsersNamesStayText(t *testing.T) {
	p := branches()
	p.Nodes[1].Name = "a\"];\n\x1b[31m*/\\\xff&lt;" + strings.Repeat("é", 1<<20)
	quoted := regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"`)
	if got, want := quoted.ReplaceAllString(p.DOT(), ""), quoted.ReplaceAllString(branches().DOT(), ""); got != want {
		t.Errorf("the name changed the structure:\n%s", got)
	}
	for _, text := range []string{p.String(), p.DOT()} {
		if len(text) > 4096 || strings.Contains(text, "\x1b") || !strings.Contains(text, "é...") {
			t.Errorf("the name is not escaped and cut short: %.500q", text)
		}
	}
	if !strings.Contains(p.DOT(), "s1 -> s3 [style=dashed]") {
		t.Error("DOT does not show the event")
	}
}
