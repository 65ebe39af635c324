package activity

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Class is how a second of a GPU counts.
type Class uint8

// The classes.
const (
	Unknown Class = iota
	Active
	Idle
	Gone
)

func (c Class) String() string { return [...]string{"unknown", "active", "idle", "lost"}[c] }

// MaxGap is the longest silence across which a GPU is taken to have been there,
// with the holders that it had both before and after.
const MaxGap = fleet.Hour

// Margin is how far around a window the runs bear on it.
func (r Rules) Margin() fleet.Millis { return max(r.After, MaxGap) }

// Part is a holder's share of a GPU for a time. At any moment that a GPU is known,
// its parts add up to one GPU.
type Part struct {
	fleet.Span
	GPU      *Device
	Instance string
	Holder   string // "" is nobody, or nobody known
	Share    fleet.Share
	Class    Class
	Watched  bool
	// Shared is set if the utilisation is that of other holders too.
	Shared  bool
	Percent float64 // mean utilisation, if the class is Active or Idle
	Energy  int64   // its share of the card's
	Memory  int64   // as a Run's
}

// classed is a run and how it counts.
type classed struct {
	Run
	class Class
}

// classify leaves out what is after now, since a sample speaks ahead.
func (r Rules) classify(runs []Run, now fleet.Time) []classed {
	all := make([]classed, 0, len(runs))
	for i := 0; i < len(runs) && runs[i].From < now; {
		if i > 0 && runs[i-1].To < runs[i].From && runs[i].From.Sub(runs[i-1].To) <= MaxGap {
			all = append(all, bridge(runs[i-1], runs[i]))
		}
		class, end := [...]Class{Unread: Unknown, Quiet: Active, Busy: Active, Lost: Gone}[runs[i].State], i+1
		if runs[i].State == Quiet {
			for end < len(runs) && runs[end].State == Quiet && runs[end].From == runs[end-1].To {
				end++
			}
			if min(runs[end-1].To, now).Sub(runs[i].From) >= r.After {
				class = Idle
			}
		}
		for ; i < end; i++ {
			if run := runs[i].clip(fleet.Span{From: fleet.NoTime, To: now}); !run.Empty() {
				all = append(all, classed{run, class})
			}
		}
	}
	return all
}

func bridge(before, after Run) classed {
	later := labels(after.Holders)
	stayed := slices.DeleteFunc(labels(before.Holders), func(label string) bool { return !slices.Contains(later, label) })
	gap := classed{Run: Run{Span: fleet.Span{From: before.To, To: after.From}, Watched: before.Watched && after.Watched, Holders: strings.Join(stayed, ","), Energy: NoEnergy}}
	if before.State == Lost && after.State == Lost {
		gap.class = Gone
	}
	return gap
}

// Parts yields those of a node's GPUs within a window, by GPU and then by time.
func (r Rules) Parts(devices Devices, window fleet.Span, now fleet.Time, yield func(Part)) {
	for len(devices) > 0 {
		n := 1
		for n < len(devices) && devices[n].UUID == devices[0].UUID {
			n++
		}
		lists := make([][]classed, n)
		for i := range lists {
			lists[i] = r.classify(devices[i].Runs, now)
		}
		if devices[0].Instance == "" {
			shareOut(devices[:n], lists, window, yield)
		}
		devices = devices[n:]
	}
}

// shareOut cuts a card's runs, which are the first list, wherever one of its instances changes.
func shareOut(devices Devices, lists [][]classed, window fleet.Span, yield func(Part)) {
	var current []int
	for _, run := range lists[0] {
		for rest := run.Clip(window); !rest.Empty(); {
			span := rest
			current = current[:0]
			for i := 1; i < len(lists); i++ {
				for len(lists[i]) > 0 && lists[i][0].To <= span.From {
					lists[i] = lists[i][1:]
				}
				if len(lists[i]) > 0 && lists[i][0].From > span.From {
					span.To = min(span.To, lists[i][0].From)
				} else if len(lists[i]) > 0 && run.class != Gone {
					span.To, current = min(span.To, lists[i][0].To), append(current, i)
				}
			}
			card := dealer{Part{Span: span, GPU: &devices[0], Watched: run.Watched}, fleet.OneGPU, run.clip(span).Energy, yield}
			for _, i := range current {
				fraction, sized := fleet.MIGFraction(devices[0].Model, devices[i].Profile)
				if !sized {
					fraction = fleet.Fraction{Num: 1, Den: int64(len(current))}
				}
				card.deal(devices[i].Instance, &lists[i][0], fraction.Of(fleet.OneGPU))
			}
			card.deal("", &run, fleet.OneGPU)
			rest.From = span.To
		}
	}
}

// dealer hands out a GPU and its energy until none is left.
type dealer struct {
	Part
	share  fleet.Share
	energy int64
	yield  func(Part)
}

func (d *dealer) deal(instance string, run *classed, share fleet.Share) {
	holders, left := strings.SplitSeq(run.Holders, ","), strings.Count(run.Holders, ",")+1
	part := d.Part
	part.Instance, part.Class, part.Shared, part.Percent = instance, run.class, left > 1, float64(run.Work)/float64(run.Length())
	part.Memory, share = run.Memory, min(share, d.share)
	for holder := range holders {
		part.Holder, part.Share, part.Energy = holder, share/fleet.Share(left), NoEnergy
		if left--; part.Share == 0 {
			continue
		}
		if d.energy != NoEnergy {
			part.Energy = int64(fleet.Fraction{Num: int64(part.Share), Den: int64(d.share)}.Of(fleet.Share(d.energy)))
			d.energy -= part.Energy
		}
		share, d.share = share-part.Share, d.share-part.Share
		d.yield(part)
	}
}
