package ledger

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// leastCrashes in a row make a loop.
const leastCrashes = 3

// loop is short attempts that failed one after the other, under one name and user.
type loop struct {
	first []*fleet.Attempt // its job
	fleet.Span
	rounds int
}

func (x *audit) findLoops() {
	type crash struct {
		*fleet.Attempt
		job []*fleet.Attempt
	}
	crashes := map[[4]string][]crash{}
	for attempts := range x.fleet.Jobs() {
		for _, a := range attempts {
			if a.Start.Known() && a.Held().Length() <= fleet.ShortRun && failed(a) && !stateIs(a, "node_fail", "boot_fail") {
				key := [4]string{x.fleet.ClusterOf(a.Cluster), fleet.Fold(a.Account), fleet.Fold(a.User), cmp.Or(a.JobName(), a.JobID())}
				crashes[key] = append(crashes[key], crash{a, attempts})
			}
		}
	}
	x.loops = map[*fleet.Attempt]*loop{}
	for _, series := range crashes {
		if len(series) < leastCrashes {
			continue
		}
		slices.SortFunc(series, func(a, b crash) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) })
		var l *loop
		for _, c := range series {
			// A wait in the queue is no pause.
			if l == nil || fleet.Earliest(c.Submit, c.Start).Sub(l.To) > fleet.ShortRun {
				l = &loop{first: c.job, Span: fleet.Span{From: c.Start, To: c.Start}}
			}
			// Those that run side by side are one round.
			if c.Start >= l.To {
				l.rounds++
			}
			l.To, x.loops[c.Attempt] = max(l.To, c.Held().To), l
		}
	}
}

func (x *audit) blameCrashes(s *suspect, held fleet.Span) {
	take := func(f *found, span, whole fleet.Span, count int) {
		f.Summary, f.NextStep = jobOf(f.attempts)+" kept failing and starting again", "Read the log of the first failure, and bound the retries."
		f.note("It failed %s in %s from %s, each within %s of starting.", words.Count(count, "time"), lengthOf(whole.Length()), x.clock(whole.From), lengthOf(fleet.ShortRun))
		if s.blame(f, span, entire); x.until.Sub(whole.To) < heardWithin && whole.From < x.until {
			f.since = whole.From
		}
	}
	if l := x.loops[s.Attempt]; l != nil && l.rounds >= leastCrashes {
		f := x.finding(KindCrashLoop, l.first)
		take(f, held, l.Span, l.rounds)
		f.note("%s ended as %s.", s.Label(), s.State)
	}
	for i := 0; s.Course != nil && i < len(s.Course.Crashes); i++ {
		if series := s.Course.Crashes[i]; series.Count >= leastCrashes {
			take(x.finding(KindCrashLoop, s.job), series.Clip(held), series.Span, series.Count)
		}
	}
}
