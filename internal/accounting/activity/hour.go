package activity

import (
	"cmp"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// State is what a device did during a run. The numbers are stored.
type State uint8

// The states.
const (
	Unread State = iota // it was there, and gave no utilisation
	Quiet
	Busy
	Lost
)

// Run is a stretch of time in which a device's state and holders stayed the same.
type Run struct {
	fleet.Span
	State State
	// Watched is set if an agent took the samples, so that no holders means nobody.
	Watched bool
	Holders string // labels of device.Holder, sorted and joined by commas
	Work    int64  // percent x milliseconds
	Energy  int64  // millijoules; NoEnergy if there was no reading of power
	Memory  int64  // the most that was used, in MiB and at least 1; 0 is not known
}

// NoEnergy is an amount that is not known.
const NoEnergy = -1

// AddEnergy is a sum that is not known only if neither term is.
func AddEnergy(a, b int64) int64 {
	if a == NoEnergy || b == NoEnergy {
		return max(a, b)
	}
	return a + b
}

// clip takes work and energy to be even over the run. The pieces of a run add up to it.
func (r Run) clip(bounds fleet.Span) Run {
	piece := r
	if piece.Span = r.Clip(bounds); piece.Span == r.Span || piece.Empty() {
		return piece
	}
	part := func(whole int64) int64 {
		upTo := func(t fleet.Time) int64 {
			return int64(math.Round(float64(whole) * (float64(t.Sub(r.From)) / float64(r.Length()))))
		}
		return upTo(piece.To) - upTo(piece.From)
	}
	if piece.Work = part(r.Work); r.Energy != NoEnergy {
		piece.Energy = part(r.Energy)
	}
	return piece
}

// continues reports whether next follows r at once, under the same holders.
func (r *Run) continues(next *Run) bool {
	return r.To == next.From && r.Holders == next.Holders && r.Watched == next.Watched
}

// extend adds a run that is after all the others, and joins it to the last if it can.
func extend(runs []Run, next Run) []Run {
	if next.Empty() {
		return runs
	} else if n := len(runs) - 1; n >= 0 && runs[n].continues(&next) && runs[n].State == next.State {
		runs[n].To, runs[n].Work, runs[n].Energy = next.To, runs[n].Work+next.Work, AddEnergy(runs[n].Energy, next.Energy)
		runs[n].Memory = max(runs[n].Memory, next.Memory)
		return runs
	}
	return append(runs, next)
}

// overlay returns top, with the parts of under that show through its gaps.
func overlay(top, under []Run) (runs []Run) {
	from := fleet.NoTime
	fill := func(to fleet.Time) {
		for len(under) > 0 && under[0].From < to {
			if runs = extend(runs, under[0].clip(fleet.Span{From: from, To: to})); under[0].To > to {
				return
			}
			under = under[1:]
		}
	}
	for _, r := range top {
		fill(r.From)
		runs, from = extend(runs, r), r.To
	}
	fill(fleet.Forever)
	return runs
}

// Device is the runs of a GPU or a MIG instance, in order.
type Device struct {
	Key
	Model, Profile string
	Runs           []Run
}

// Devices are those of one node, sorted: each GPU is followed by its instances.
type Devices []Device

// find adds the device if it is not there.
func (d *Devices) find(like Device) *Device {
	at, found := slices.BinarySearchFunc(*d, like.Key, func(d Device, key Key) int { return d.compare(key) })
	if !found {
		*d = slices.Insert(*d, at, Device{Key: like.Key})
	}
	device := &(*d)[at]
	device.Model, device.Profile = cmp.Or(device.Model, like.Model), cmp.Or(like.Profile, device.Profile)
	return device
}

// Append adds runs that are after those that d has.
func (d *Devices) Append(later Devices) {
	for _, from := range later {
		to := d.find(from)
		to.Runs = append(to.Runs, from.Runs...)
	}
}

// Underlay fills the gaps of d from others.
func (d *Devices) Underlay(others Devices) {
	for _, under := range others {
		top := d.find(under)
		top.Runs = overlay(top.Runs, under.Runs)
	}
}

// Hour is what a node's GPUs did in an hour.
type Hour struct {
	NodeHour
	Devices Devices
}

// Watched reports whether an agent saw any of the hour.
func (h *Hour) Watched() bool {
	return slices.ContainsFunc(h.Devices, func(d Device) bool {
		return slices.ContainsFunc(d.Runs, func(r Run) bool { return r.Watched })
	})
}
