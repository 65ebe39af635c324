package fleet

import (
	"iter"
	"strings"
)

// The clocks of any two zones differ by a multiple of zoneStep, and by at most widestShift.
const (
	zoneStep    = 15 * Minute
	widestShift = 26 * Hour
)

// OtherReadings yields each attempt of f that fresh has too, but at other times. Since its times are a
// part of an attempt's identity, it would count twice. The second value is the fresh one.
func (f *Fleet) OtherReadings(fresh []*Attempt) iter.Seq2[*Attempt, *Attempt] {
	byID := make(map[string][]*Attempt, len(fresh))
	for _, a := range fresh {
		if a.Start.Known() && len(byID[a.ID]) < maxRivals {
			byID[a.ID] = append(byID[a.ID], a)
		}
	}
	return func(yield func(known, fresh *Attempt) bool) {
		for _, known := range f.attempts {
			if other := otherReading(known, byID[known.ID]); other != nil && !yield(known, other) {
				return
			}
		}
	}
}

func otherReading(known *Attempt, fresh []*Attempt) (other *Attempt) {
	if !known.Start.Known() || len(known.Devices) == 0 || isPod(known) || known.Source == SourceProcesses {
		return nil
	}
	for _, a := range fresh {
		if sameAttempt(known, a) {
			return nil
		}
		if isSameRun(known, a) {
			other = a
		}
	}
	return other
}

// isSameRun reports whether two attempts of one id differ in nothing that matters but when they were.
func isSameRun(a, b *Attempt) bool {
	agree := func(x, y string) bool { return x == "" || y == "" || strings.EqualFold(x, y) }
	if !agree(a.Cluster, b.Cluster) || !agree(a.User, b.User) || !agree(a.Name, b.Name) {
		return false
	}
	// The clocks may have changed in one of the zones while it waited or ran.
	near := func(x, y Millis) bool { return x == y || x == y+Hour || x == y-Hour }
	if a.Submit.Known() && b.Submit.Known() && !near(a.Start.Sub(a.Submit), b.Start.Sub(b.Submit)) {
		return false
	}
	if a.Status == Open || b.Status == Open {
		return !a.requeued() && !b.requeued()
	}
	return agree(a.State, b.State) && near(a.Held().Length(), b.Held().Length())
}

// IsZoneShift reports whether reading a time in another zone could move it by d. A whole day is more
// likely a job that runs daily under one id.
func IsZoneShift(d Millis) bool {
	d = max(d, -d)
	return d > 0 && d <= widestShift && d%zoneStep == 0 && d != Day
}

// Withdrawn returns the version of a that takes it off the bill, if it is imported later.
func (a *Attempt) Withdrawn() *Attempt {
	withdrawn := *a
	withdrawn.Grant = &Grant{}
	return &withdrawn
}
