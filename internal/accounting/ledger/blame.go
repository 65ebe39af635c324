package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// suspect is an attempt in the window, with what is blamed on it.
type suspect struct {
	*fleet.Attempt
	job []*fleet.Attempt
	// taken is the sum of the blames.
	taken  cover
	blames []blame
	parts  []part

	idle    []idleUse
	seen    fleet.Time // the end of the last use
	peak    usage.Peak
	unsized bool // some active time has no reading of memory
	active  []activeUse
}

type blame struct {
	cover
	*found
}

func (s *suspect) blame(f *found, span fleet.Span, wanted portion) {
	if got := s.taken.take(span, wanted); got != nil {
		s.blames = append(s.blames, blame{got, f})
	}
}

// charge adds a piece to the findings that the records alone give.
func (s *suspect) charge(p *piece, span fleet.Span) {
	for _, b := range s.blames {
		for _, level := range b.cover {
			if within := level.Clip(span); !within.Empty() {
				b.add(p.rate, p.amountOf(level.of(p.share), within), within)
			}
		}
	}
}

// suspect blames what it can on an attempt without its activity, in the order of Kinds.
func (x *audit) suspect(j *job, a *fleet.Attempt, parts []part) *suspect {
	s := &suspect{Attempt: a, job: j.attempts, parts: parts, seen: fleet.NoTime}
	if x.Usage != nil {
		x.suspects = append(x.suspects, s)
	}
	held := x.held(a)
	if starting := held.Clip(fleet.Span{From: a.Start, To: a.Running}); starting.Length() >= x.Rules.SlowStart {
		x.blameStart(s, starting)
	}
	held.From = max(held.From, a.Running)
	if !j.examined {
		j.examined, j.blows = true, x.blowsTo(j)
	}
	for _, b := range j.blows {
		x.blameFault(s, j, b, held)
	}
	x.blameCrashes(s, held)
	for _, cause := range Kinds {
		for _, run := range j.runs {
			for i := range run.List {
				if loss := &run.List[i]; loss.Cause == cause && run.isIn(a) && !loss.Clip(held).Empty() {
					f := x.findingOfLoss(j.attempts, run.Losses, loss)
					s.blame(f, loss.Clip(held), x.portionLost(j.attempts, run, loss))
					if x.lasts(loss) && x.stillHolds(a) {
						f.since = loss.From
					}
				}
			}
		}
	}
	return s
}

// heardWithin is how old the last news of something may be for it to count as ongoing.
const heardWithin = 15 * fleet.Minute

func (x *audit) lasts(loss *fleet.Loss) bool {
	return loss.From < x.until && (loss.To > x.until || loss.Ongoing && x.until.Sub(loss.To) < heardWithin)
}

func (x *audit) stillHolds(a *fleet.Attempt) bool {
	end := x.held(a).To
	return a.Start < x.until && (end > x.until || (a.Status == fleet.Open || a.Source == fleet.SourceProcesses) && x.until.Sub(end) < heardWithin)
}

func (x *audit) blameStart(s *suspect, starting fleet.Span) {
	f := x.finding(KindSlowStart, s.job)
	if s.blame(f, starting, entire); s.Running >= x.until && x.stillHolds(s.Attempt) {
		f.since = s.Start
	}
	f.note("%s was given its GPUs at %s, and held them for %s before its containers ran.", s.Label(), x.clock(s.Start), lengthOf(starting.Length()))
	f.Summary = jobOf(s.job) + " held its GPUs long before it ran"
	f.NextStep = cmp.Or(f.NextStep, "Make the image smaller or pull it ahead of time, and move downloads out of init containers.")
	for i := 0; s.Course != nil && i < len(s.Course.Reasons); i++ {
		if reason := s.Course.Reasons[i]; reason.Since >= s.Start {
			f.note("It waited in %s: %.200s", reason.Code, reason.Message)
			f.NextStep = "Fix what it waited for (" + reason.Code + "), and give pods a deadline so that they let go of their GPUs."
		}
	}
}

func (x *audit) findingOfLoss(attempts []*fleet.Attempt, run *fleet.Losses, loss *fleet.Loss) *found {
	ids := idsOfLoss(attempts, run, loss)
	// Two jobs may have the name that a run gives, and each has its own part of the loss.
	if other := x.found[ids[0]]; other != nil && len(other.attempts) > 0 && len(attempts) > 0 && other.attempts[0] != attempts[0] {
		ids[0] = findingID(loss.Cause, ids[0], ids[1])
	}
	f := x.findingWithIDs(loss.Cause, attempts, ids)
	if loss.Cause == fleet.CauseHang {
		f.began = loss.From
	}
	if summary := cmp.Or(loss.Summary, "Run "+run.Run+" lost time to "+loss.Cause); f.Summary == "" || loss.Ongoing {
		f.Summary, f.NextStep, f.Run = summary, cmp.Or(loss.NextStep, "See `gputally diagnose` for the run."), &run.Run
	}
	// Reading input is the job's own work, on whichever node it is slow.
	if loss.Cause == fleet.CauseNetwork || loss.Cause == fleet.CauseHang || loss.Cause == fleet.CauseStraggler && loss.Phase != "data" {
		f.Cause = causeUnknown
	}
	f.Nodes, f.GPUs = union(f.Nodes, loss.Nodes), union(f.GPUs, loss.GPUs)
	f.note("From %s to %s, each of the %s of run %s lost %s.", x.clock(loss.From), x.clock(loss.To), words.Count(run.Ranks, "rank"), run.Run, lengthOf(loss.Lost))
	for _, evidence := range loss.Evidence {
		f.note("%s", evidence)
	}
	return f
}

func union(a, b []string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))...)
}

// findUnplaced lists the losses of runs that are in no job. They have no held time, and so no price.
func (x *audit) findUnplaced() {
	for i := range x.fleet.Losses {
		run := &x.fleet.Losses[i]
		for k := 0; k < len(run.List) && !x.runs.placed[run]; k++ {
			loss := &run.List[k]
			if within := loss.Clip(x.remarks.asked); !within.Empty() {
				f := x.findingOfLoss(nil, run, loss)
				f.span, f.bill.lacking = fleet.Span{From: min(f.span.From, within.From), To: max(f.span.To, within.To)}, true
				f.note("No record is of its job (%s), so this time is in no total.", cmp.Or(fmt.Sprintf("%.80s", run.Job), "it names none"))
				if x.lasts(loss) {
					f.since = loss.From
				}
			}
		}
	}
}
