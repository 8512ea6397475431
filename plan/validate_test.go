package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestValidate(t *testing.T) {
	if err := branches().Validate(); err != nil {
		t.Fatal(err)
	}
	without := func(i int) []Step { return slices.Delete(branches().Steps, i, i+1) }
	read := func(stream int, r Region) Step { return KernelLaunch{StreamID: stream, Reads: []Region{r}} }
	write := func(stream int, r Region) Step { return Memset{StreamID: stream, To: r} }
	for name, c := range map[string]struct {
		steps []Step
		want  string
	}{
		"no wait at the fork": {without(3), "no event or barrier orders"},
		"no wait at the join": {without(7), "no event or barrier orders"},
		"no record":           {without(1), "no earlier step records"},
		"no memset":           {without(4), "nothing has written byte 272"},
		"two records":         {[]Step{EventRecord{0, 0}, EventRecord{1, 0}}, "a second time"},
		"unknown stream":      {[]Step{Barrier{StreamID: 2}}, "outside"},
		"written weight":      {[]Step{write(0, Region{Space: Weight, Size: 1})}, "read-only"},
		"unequal copy":        {[]Step{Memcpy{Dir: HostToDevice, To: arena(0, 1)}}, "cannot copy"},
		"pointer":             {[]Step{&Barrier{}}, "as a value"},
		"reuse while read":    {[]Step{write(0, arena(0, 8)), Barrier{}, read(1, arena(0, 8)), write(0, arena(7, 8))}, "reads, and no event"},
		"callback waits only for its stream": {
			[]Step{write(1, arena(0, 8)), HostCallback{Reads: []Region{arena(0, 8)}}}, "writes, and no event"},
	} {
		if err := (&Plan{Streams: 2, Steps: c.steps}).Validate(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// racy decides by the transitive closure over all pairs of steps.
func racy(steps []Step) bool {
	after := make([]uint64, len(steps))
	overlap := func(xs, ys []Region) bool {
		return slices.ContainsFunc(xs, func(x Region) bool {
			return slices.ContainsFunc(ys, func(y Region) bool { return x.Offset < y.Offset+y.Size && y.Offset < x.Offset+x.Size })
		})
	}
	for j, late := range steps {
		for i, early := range steps[:j] {
			record, recorded := early.(EventRecord)
			if early.Stream() == late.Stream() || early.Tag() == tagBarrier || late.Tag() == tagBarrier || early.Tag() == tagHostCallback ||
				recorded && late.Equal(EventWait{late.Stream(), record.EventID}) {
				after[j] |= after[i] | 1<<i
			}
		}
		reads, writes := touches(late)
		for i, early := range steps[:j] {
			r, w := touches(early)
			if after[j]>>i&1 == 0 && (overlap(w, reads) || overlap(w, writes) || overlap(r, writes)) {
				return true
			}
		}
	}
	return false
}

func TestValidateAgreesWithAllPairs(t *testing.T) {
	random, refused := rand.New(rand.NewPCG(1, 2)), 0
	const plans = 5000
	for range plans {
		regions := func() []Region {
			return []Region{{Space: Output, Offset: random.IntN(24), Size: 1 + random.IntN(5)}}[:random.IntN(2)]
		}
		p, events := &Plan{Streams: 3}, 0
		for range 16 {
			var step Step
			switch stream, kind := random.IntN(3), random.IntN(20); {
			case kind == 0:
				step = Barrier{StreamID: stream}
			case kind == 1:
				step = HostCallback{StreamID: stream, Reads: regions(), Writes: regions()}
			case kind < 6:
				step, events = EventRecord{stream, events}, events+1
			case kind < 10 && events > 0:
				step = EventWait{stream, random.IntN(events)}
			default:
				step = KernelLaunch{StreamID: stream, Reads: regions(), Writes: regions()}
			}
			p.Steps = append(p.Steps, step)
		}
		err := p.Validate()
		if (err != nil) != racy(p.Steps) {
			t.Fatalf("got %v for %#v", err, p.Steps)
		}
		if err != nil {
			refused++
		}
	}
	if refused < plans/10 || refused > plans*9/10 {
		t.Errorf("%d of %d plans were refused: the cases are one-sided", refused, plans)
	}
}

func BenchmarkValidate(b *testing.B) {
	for _, steps := range []int{1000, 10_000, 100_000} {
		p := &Plan{Streams: 4, Steps: []Step{Memset{To: arena(0, 256)}}}
		for i := range steps {
			p.Steps = append(p.Steps, KernelLaunch{Reads: []Region{arena(i*256, 256)}, Writes: []Region{arena(i*256+256, 256)}})
		}
		b.Run(fmt.Sprint(steps), func(b *testing.B) {
			for b.Loop() {
				if err := p.Validate(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
