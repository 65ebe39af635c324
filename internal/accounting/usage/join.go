package usage

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Claim is a hold on one node.
type Claim struct {
	fleet.Span
	// Names are what the node may call its holder; 0 is none.
	Names [2]Name
	Share fleet.Share
	// Devices are the GPUs or MIG instances that it is on, and AllDevices those of all its
	// attempt's holds on the node.
	Devices, AllDevices uint16
	// NodeGPUs is how many the node has; 0 is not known.
	NodeGPUs uint16
}

// Use is how a claim was spent for a time. What is neither active nor idle is not known.
type Use struct {
	fleet.Span
	Active, Idle fleet.Share
	Energy       int64 // millijoules, or activity.NoEnergy
	Peak
}

// Joiner keeps its memory from one node to the next.
type Joiner struct {
	// Ambiguous is set once readings could not be told apart between holders.
	Ambiguous bool

	claims []Claim
	yield  func(claim int, use *Use)
	use    Use
	wants  []want
	open   []*want
}

// want is a time in which some of a claim is on devices that do not name it.
type want struct {
	Use     // of those that do
	claim   int
	missing fleet.Share
}

// Join yields the uses of all the claims on a node. Those of one claim do not overlap, but
// are in no order. Each is valid only during the call.
func (j *Joiner) Join(days []*Day, claims []Claim, yield func(claim int, use *Use)) {
	j.claims, j.yield, j.wants = claims, yield, j.wants[:0]
	for i := range claims {
		for _, day := range from(days, claims[i].From) {
			if day.Start >= claims[i].To {
				break
			}
			j.byName(day, i, claims[i].Names[:], claims[i].Clip(day.Span()))
		}
	}
	slices.SortFunc(j.wants, func(a, b want) int { return cmp.Compare(a.From, b.From) })
	j.byCounting(days)
}

// from leaves out the days that are over at t.
func from(days []*Day, t fleet.Time) []*Day {
	if len(days) > 0 {
		// There is seldom a gap between them.
		if guess := int(t.Sub(days[0].Start) / fleet.Day); guess > 0 && guess < len(days) && days[guess].Start <= t {
			days = days[guess:]
		}
	}
	for len(days) > 0 && days[0].Span().To <= t {
		days = days[1:]
	}
	return days
}

// byName covers rest with what is known under the first name, and its gaps under the next.
func (j *Joiner) byName(day *Day, claim int, names []Name, rest fleet.Span) {
	c := &j.claims[claim]
	if rest.Empty() {
		return
	} else if len(names) == 0 || names[0] == 0 {
		j.wants = append(j.wants, want{Use{Span: rest, Energy: activity.NoEnergy}, claim, c.Share})
		return
	}
	low, high, name := 0, len(day.Named), names[0]
	for low < high {
		if middle := (low + high) / 2; day.Named[middle].Holder < name {
			low = middle + 1
		} else {
			high = middle
		}
	}
	for ; low < len(day.Named) && day.Named[low].Holder == name; low++ {
		n := &day.Named[low]
		whole := day.span(n.Interval)
		span := whole.Clip(rest)
		if span.Empty() {
			continue
		}
		j.byName(day, claim, names[1:], fleet.Span{From: rest.From, To: span.From})
		rest.From = span.To
		found := int64(n.Active) + int64(n.Idle) + int64(n.Unread)
		share := func(devices int64) fleet.Share {
			if devices == 0 {
				return 0
			}
			return fleet.Share(partOf(int64(c.Share), devices, max(found, int64(c.AllDevices))))
		}
		j.use = Use{span, share(int64(n.Active)), share(int64(n.Idle)), partOf(energyIn(n.Energy, whole, span), int64(c.Devices), int64(c.AllDevices)), n.Peak}
		if missing := c.Share - share(found); missing > 0 {
			j.wants = append(j.wants, want{j.use, claim, missing})
		} else {
			j.yield(claim, &j.use)
		}
	}
	j.byName(day, claim, names[1:], rest)
}

// byCounting sets the wants, which are in order and each within a day, against the nameless GPUs.
func (j *Joiner) byCounting(days []*Day) {
	var day *Day
	var rest []Nameless
	waiting, at := j.wants, fleet.NoTime
	for j.open = j.open[:0]; len(waiting)+len(j.open) > 0; {
		if len(j.open) == 0 {
			at = waiting[0].From
		}
		for len(waiting) > 0 && waiting[0].From == at {
			j.open, waiting = append(j.open, &waiting[0]), waiting[1:]
		}
		if day == nil || day.Span().To <= at {
			days = from(days, at)
			day, rest = days[0], days[0].Nameless
		}
		for len(rest) > 0 && day.span(rest[0].Interval).To <= at {
			rest = rest[1:]
		}
		span, wanted := fleet.Span{From: at, To: fleet.Forever}, fleet.Share(0)
		for _, w := range j.open {
			span.To, wanted = min(span.To, w.To), wanted+w.missing
		}
		if len(waiting) > 0 {
			span.To = min(span.To, waiting[0].From)
		}
		var pool *Nameless
		if len(rest) > 0 {
			if next := day.span(rest[0].Interval); next.From <= at {
				pool, span.To = &rest[0], min(span.To, next.To)
			} else {
				span.To = min(span.To, next.From)
			}
		}
		for _, w := range j.open {
			j.use = w.Use
			if j.use.Span, j.use.Energy = span, energyIn(w.Energy, w.Span, span); pool != nil {
				j.addCertain(w, wanted, pool, day.span(pool.Interval))
			}
			if j.use.Active+j.use.Idle > 0 || j.use.Energy != activity.NoEnergy {
				j.yield(w.claim, &j.use)
			}
		}
		at = span.To
		j.open = slices.DeleteFunc(j.open, func(w *want) bool { return w.To == at })
	}
}

// addCertain adds what is so of a want whichever of the nameless GPUs it has, given that a GPU
// which nobody holds is not busy.
func (j *Joiner) addCertain(w *want, wanted fleet.Share, pool *Nameless, whole fleet.Span) {
	active, idle, other := fleet.Share(pool.Active), fleet.Share(pool.Idle), fleet.Share(pool.Idle)+fleet.Share(pool.Unread)
	unseen := max(0, fleet.Share(j.claims[w.claim].NodeGPUs)*fleet.OneGPU-fleet.Share(pool.Seen))
	free, others := max(0, active+other+unseen-wanted), wanted-w.missing
	ownActive := min(max(0, active-others), w.missing)
	ownIdle := min(max(0, idle-free-others), w.missing-ownActive)
	ownOther := min(max(0, other-free-others), w.missing-ownActive)
	u := &j.use
	u.Active, u.Idle = u.Active+ownActive, u.Idle+ownIdle
	if ownActive > 0 {
		u.Raise(pool.Peak)
		u.Energy = activity.AddEnergy(u.Energy, partOf(energyIn(pool.ActiveEnergy, whole, u.Span), int64(ownActive), int64(active)))
	}
	if ownOther > 0 {
		u.Energy = activity.AddEnergy(u.Energy, partOf(energyIn(pool.OtherEnergy, whole, u.Span), int64(ownOther), int64(other)))
	}
	j.Ambiguous = j.Ambiguous || others > 0 && active > 0 && idle > 0 && ownActive+ownIdle < w.missing
}
