package usage

import (
	"math"
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// layer is some devices, or shares of GPUs, over a time.
type layer struct {
	fleet.Span
	Peak
	holder                     Name
	twice                      bool
	active, idle, unread, seen int64
	energy                     [2]int64 // of the active ones, and of the others
}

var noEnergies = [2]int64{activity.NoEnergy, activity.NoEnergy}

func layerOf(p *activity.Part, amount int64, holder Name, twice bool) layer {
	l := layer{Span: p.Span, holder: holder, twice: twice, seen: amount, energy: [2]int64{activity.NoEnergy, p.Energy}}
	switch p.Class {
	case activity.Active:
		l.active, l.energy = amount, [2]int64{p.Energy, activity.NoEnergy}
		l.Peak = Peak{int32(min(p.Memory, math.MaxInt32)), uint8(min(math.Ceil(p.Percent), 100))}
	case activity.Idle:
		l.idle = amount
	default:
		l.unread = amount
	}
	return l
}

// flattener keeps its memory from one call to the next.
type flattener struct {
	cuts []fleet.Time
	sums []layer
}

// flatten yields the sum of some layers, in order, cut wherever one starts or ends.
func (f *flattener) flatten(layers []layer, yield func(*layer)) {
	f.cuts, f.sums = f.cuts[:0], f.sums[:0]
	for i := range layers {
		f.cuts = append(f.cuts, layers[i].From, layers[i].To)
	}
	slices.Sort(f.cuts)
	f.cuts = slices.Compact(f.cuts)
	for i := 1; i < len(f.cuts); i++ {
		f.sums = append(f.sums, layer{Span: fleet.Span{From: f.cuts[i-1], To: f.cuts[i]}, energy: noEnergies})
	}
	for i := range layers {
		l := &layers[i]
		for at, _ := slices.BinarySearch(f.cuts, l.From); f.cuts[at] < l.To; at++ {
			sum := &f.sums[at]
			sum.active, sum.idle, sum.unread, sum.seen = sum.active+l.active, sum.idle+l.idle, sum.unread+l.unread, sum.seen+l.seen
			sum.Raise(l.Peak)
			for kind, energy := range l.energy {
				if energy != activity.NoEnergy {
					sum.energy[kind] = activity.AddEnergy(sum.energy[kind], energyIn(energy, l.Span, sum.Span))
				}
			}
		}
	}
	for i := range f.sums {
		if f.sums[i].seen > 0 {
			yield(&f.sums[i])
		}
	}
}

// Gathering makes one node of what some holders did on any, for jobs whose records name none.
type Gathering struct {
	wanted map[Name]bool
	drafts map[fleet.Time]*draft
}

// Gather starts one for the holders of some claims.
func Gather(claims []Claim) *Gathering {
	g := &Gathering{map[Name]bool{}, map[fleet.Time]*draft{}}
	for i := range claims {
		g.wanted[claims[i].Names[0]], g.wanted[claims[i].Names[1]] = true, true
	}
	return g
}

// Add takes the days of a node.
func (g *Gathering) Add(days []*Day) {
	for _, d := range days {
		for i := 0; i < len(d.Named) && len(g.wanted) > 0; i++ {
			n := &d.Named[i]
			if !g.wanted[n.Holder] {
				continue
			} else if g.drafts[d.Start] == nil {
				g.drafts[d.Start] = new(draft)
			}
			g.drafts[d.Start].named = append(g.drafts[d.Start].named, layer{
				Span: d.span(n.Interval), Peak: n.Peak, holder: n.Holder, energy: [2]int64{n.Energy, activity.NoEnergy},
				active: int64(n.Active), idle: int64(n.Idle), unread: int64(n.Unread), seen: 1,
			})
		}
	}
}

// Days returns what was gathered.
func (g *Gathering) Days() (days []*Day) {
	for start, d := range g.drafts {
		days = append(days, d.finish(start, new(flattener)))
	}
	slices.SortFunc(days, func(a, b *Day) int { return int(a.Start - b.Start) })
	return days
}
