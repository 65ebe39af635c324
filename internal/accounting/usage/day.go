// Package usage sets what the GPUs of a node did against who held them. It does no I/O.
//
// Activity is first condensed into days, which do not depend on any scheduler's records
// and so can be kept. Holds are joined to those for each answer.
package usage

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// Source visits each node that has activity in a window, by its fleet.HostKey, with the
// days that the window overlaps, in order. They are valid only during the visit.
type Source func(window fleet.Span, visit func(node string, days []*Day)) error

// Name is the hash of what a scheduler calls a holder. It is stored.
type Name uint64

// NameOf is FNV-1a.
func NameOf(text string) Name {
	hash := Name(14695981039346656037)
	for i := range len(text) {
		hash = (hash ^ Name(text[i])) * 1099511628211
	}
	return hash
}

// Day is what a node's GPUs did in a UTC day. It never changes. Closed periods store its gob.
type Day struct {
	Start fleet.Time
	// Named are sorted by holder, and then by time.
	Named []Named
	// Nameless is in order of time.
	Nameless []Nameless
}

// Interval is in milliseconds from the start of a day.
type Interval struct{ From, To int32 }

func (d *Day) span(i Interval) fleet.Span {
	return fleet.Span{From: d.Start + fleet.Time(i.From), To: d.Start + fleet.Time(i.To)}
}

// Span is the whole day.
func (d *Day) Span() fleet.Span { return fleet.Span{From: d.Start, To: d.Start.Add(fleet.Day)} }

// Peak is the most that any one device was used.
type Peak struct {
	MemoryMiB int32 // 0 is not known
	Percent   uint8 // the mean of a run, rounded up
}

// Raise makes p cover other too.
func (p *Peak) Raise(other Peak) {
	p.MemoryMiB, p.Percent = max(p.MemoryMiB, other.MemoryMiB), max(p.Percent, other.Percent)
}

// Named is a time in which the devices of one holder stayed as they were. It counts
// devices, since only the hold says what share of one it has.
type Named struct {
	Holder Name
	Energy int64 // millijoules, or activity.NoEnergy
	Interval
	Peak
	Active, Idle, Unread uint16
	// Twice is set if no scheduler knows the holder, so that its devices are among the nameless too.
	Twice bool
}

// Nameless is a time in which the GPUs that name no job or pod stayed as they were. It counts shares.
type Nameless struct {
	ActiveEnergy, OtherEnergy int64
	Interval
	Peak
	Active, Idle, Unread int32
	// Seen is all of the node's GPUs that anything is known of.
	Seen int32
}

// DayOf returns the start of the UTC day that t is in.
func DayOf(t fleet.Time) fleet.Time { return fleet.Time(sample.Floor(int64(t), int64(fleet.Day))) }

// Condense returns the days of a span, which starts and ends with one. It takes a node's
// runs in the span and in the rules' margin around it.
func Condense(rules activity.Rules, devices activity.Devices, span fleet.Span, now fleet.Time) []*Day {
	type holder struct {
		name       Name
		schedulers bool
	}
	holders := map[string]holder{}
	drafts := make([]draft, span.Length()/fleet.Day)
	runs := 0
	for i := range devices {
		runs += len(devices[i].Runs)
	}
	for i := range drafts {
		drafts[i] = draft{make([]layer, 0, runs/len(drafts)), make([]layer, 0, runs/len(drafts)*9/8)}
	}
	rules.Parts(devices, span, now, func(p activity.Part) {
		h, known := holders[p.Holder]
		if !known && p.Holder != "" {
			name, bySchedulers := activity.HolderName(p.Holder)
			h = holder{NameOf(name), bySchedulers}
			holders[p.Holder] = h
		}
		// Only a gap in the samples, which has no energy, crosses an hour.
		for rest := p.Span; !rest.Empty(); rest.From = p.To {
			p.Span = rest.Clip(fleet.Span{From: rest.From, To: DayOf(rest.From).Add(fleet.Day)})
			d := &drafts[p.From.Sub(span.From)/fleet.Day]
			if p.Holder != "" {
				d.named = append(d.named, layerOf(&p, 1, h.name, !h.schedulers))
			}
			if h.schedulers {
				d.nameless = append(d.nameless, layer{Span: p.Span, seen: int64(p.Share), energy: noEnergies})
			} else {
				d.nameless = append(d.nameless, layerOf(&p, int64(p.Share), 0, false))
			}
		}
	})
	days, f := make([]*Day, len(drafts)), new(flattener)
	for i := range drafts {
		days[i] = drafts[i].finish(span.From.Add(fleet.Millis(i)*fleet.Day), f)
	}
	return days
}

// draft is a day whose layers still overlap.
type draft struct{ named, nameless []layer }

func (d *draft) finish(start fleet.Time, f *flattener) *Day {
	day := &Day{Start: start}
	interval := func(l *layer) Interval { return Interval{int32(l.From - start), int32(l.To - start)} }
	slices.SortFunc(d.named, func(a, b layer) int { return cmp.Compare(a.holder, b.holder) })
	for from, to := 0, 0; from < len(d.named); from = to {
		for to < len(d.named) && d.named[to].holder == d.named[from].holder {
			to++
		}
		f.flatten(d.named[from:to], func(l *layer) {
			day.Named = append(day.Named, Named{
				d.named[from].holder, activity.AddEnergy(l.energy[0], l.energy[1]), interval(l), l.Peak,
				uint16(l.active), uint16(l.idle), uint16(l.unread), d.named[from].twice,
			})
		})
	}
	f.flatten(d.nameless, func(l *layer) {
		if l.active+l.idle+l.unread > 0 {
			day.Nameless = append(day.Nameless, Nameless{l.energy[0], l.energy[1], interval(l), l.Peak, narrow(l.active), narrow(l.idle), narrow(l.unread), narrow(l.seen)})
		}
	})
	return day
}

// narrow holds 2,000 GPUs, which only samples that name no node come to.
func narrow(share int64) int32 { return int32(min(share, int64(2000*fleet.OneGPU))) }

// Energy is what all the GPUs drew in a window, or activity.NoEnergy.
func (d *Day) Energy(window fleet.Span) int64 {
	total := int64(activity.NoEnergy)
	for i := range d.Named {
		if n := &d.Named[i]; !n.Twice {
			total = activity.AddEnergy(total, energyIn(n.Energy, d.span(n.Interval), window))
		}
	}
	for i := range d.Nameless {
		n := &d.Nameless[i]
		total = activity.AddEnergy(total, energyIn(activity.AddEnergy(n.ActiveEnergy, n.OtherEnergy), d.span(n.Interval), window))
	}
	return total
}

// energyIn takes it to be even over the whole. The pieces of a span add up to it.
func energyIn(energy int64, whole, piece fleet.Span) int64 {
	if piece = piece.Clip(whole); piece.Empty() {
		return activity.NoEnergy
	} else if piece == whole {
		return energy
	}
	length := int64(whole.Length())
	if energy == activity.NoEnergy {
		return energy
	}
	return partOf(energy, int64(piece.To-whole.From), length) - partOf(energy, int64(piece.From-whole.From), length)
}

// partOf is amount x part / whole, rounded down. An energy that is not known stays so.
func partOf(amount, part, whole int64) int64 {
	if part >= whole || amount <= 0 {
		return amount
	}
	return int64(fleet.Fraction{Num: part, Den: whole}.Of(fleet.Share(amount)))
}
