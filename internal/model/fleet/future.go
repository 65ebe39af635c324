package fleet

import (
	"fmt"
	"time"
)

// The latest version of a record counts, so one that is dated in the future would beat every
// correction until that day came. Such records are refused when they arrive.

// ClockSkew is how far a sender's clock may be ahead of ours.
const ClockSkew = 15 * Minute

// Horizon is the latest time that a record which arrives at now may tell of.
func Horizon(now Time) Time { return now.Add(ClockSkew) }

// FutureError is a time that has not come yet.
type FutureError struct {
	Field string
	Time  Time
}

func (e FutureError) Error() string {
	return fmt.Sprintf("%s is %s, which is in the future; check the date, the time zone and the clocks", e.Field, wireTime(e.Time))
}

type namedTime struct {
	name string
	time Time
}

func checkPast(horizon Time, times ...namedTime) error {
	for _, t := range times {
		if t.time > horizon && t.time != Forever {
			return FutureError{t.name, t.time}
		}
	}
	return nil
}

// CheckPast returns a FutureError if a tells of a time after the horizon.
func (a *Attempt) CheckPast(horizon Time) error {
	if a.Latest() <= horizon {
		return nil
	}
	return checkPast(horizon,
		namedTime{"submit", a.Submit},
		namedTime{"start", a.Start},
		namedTime{"running", a.Running},
		namedTime{"end", a.End},
		namedTime{"the start plus the elapsed time", a.Latest()},
	)
}

// AddArrived is Add for an event that arrives at now. It also refuses one that is dated in the future.
func (r *Records) AddArrived(e Event, shared *Interner, now Time) error {
	var one Records
	if err := one.Add(e, shared); err != nil {
		return err
	}
	// A node may be planned to come or go, but that does not date what is said of it.
	if e.Node != nil && e.Observed == "" {
		one.Nodes[0].Observed = min(one.Nodes[0].Observed, now)
	}
	if err := one.checkPast(Horizon(now)); err != nil {
		return err
	}
	if observed, err := time.Parse(time.RFC3339Nano, e.Observed); err == nil && At(observed) > Horizon(now) {
		return FutureError{"observed", At(observed)}
	}
	r.Append(one)
	return nil
}

func (r *Records) checkPast(horizon Time) error {
	for _, a := range r.Attempts {
		if err := a.CheckPast(horizon); err != nil {
			return err
		}
	}
	var times []namedTime
	for _, fault := range r.Faults {
		times = append(times, namedTime{"start", fault.Start}, namedTime{"end", fault.End})
	}
	for _, mark := range r.Marks {
		times = append(times, namedTime{"time", mark.at})
	}
	for _, change := range r.PoolChanges {
		times = append(times, namedTime{"time", change.At})
	}
	for _, outage := range r.Outages {
		times = append(times, namedTime{"from", outage.From})
	}
	for _, coverage := range r.Coverage {
		times = append(times, namedTime{"to", coverage.To})
	}
	for _, feed := range r.Feeds {
		times = append(times, namedTime{"seen", feed.Seen})
	}
	return checkPast(horizon, times...)
}

// Redate corrects the records that were taken in with a date after the horizon, in place. It
// returns the attempts that cannot be true at all, because their own times are in the future.
//
// A dump is dated by the latest time that it mentions, so all the attempts of a dump with one bad
// row share that row's date. They get the date that the dump would have had without the row.
func (r *Records) Redate(horizon Time) (impossible map[*Attempt]bool) {
	impossible = map[*Attempt]bool{}
	trueDates := map[Time]Time{}
	for _, a := range r.Attempts {
		if a.Latest() > horizon {
			impossible[a] = true
		} else if a.Observed > horizon {
			trueDates[a.Observed] = max(trueDates[a.Observed], a.Latest())
		}
	}
	for i, a := range r.Attempts {
		if a.Observed > horizon && !impossible[a] {
			redated := *a // a Fleet may have the original
			redated.Observed = trueDates[a.Observed]
			r.Attempts[i] = &redated
		}
	}

	forget := func(observed *Time) {
		if *observed > horizon {
			*observed = MinTime
		}
	}
	for i := range r.Nodes {
		forget(&r.Nodes[i].Observed)
	}
	for i := range r.Faults {
		forget(&r.Faults[i].Observed)
	}
	for i := range r.Queues {
		forget(&r.Queues[i].Observed)
	}
	return impossible
}
