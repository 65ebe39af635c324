package activity

import "github.com/gputally/gputally/internal/model/fleet"

// Class is how a GPU's time counts in an answer. It differs from State in that it depends on the Rules: a Quiet run is
// Idle if the quiet lasts long enough, and otherwise Active.
type Class uint8

// The classes.
const (
	Unknown Class = iota
	Active
	Idle
	Gone // the GPU was lost
	classCount
)

var classNames = [classCount]string{Unknown: "unknown", Active: "active", Idle: "idle", Gone: "lost"}

func (c Class) String() string { return classNames[c] }

// classifiedRun is a run with how it counts.
type classifiedRun struct {
	Run
	class Class
}

// classify returns the runs of one device with their classes, and adds a run for each gap of up to MaxGap. It leaves
// out what is after now, since the last sample is assumed to hold into the future.
func (r Rules) classify(runs []Run, now fleet.Time) []classifiedRun {
	classified := make([]classifiedRun, 0, len(runs))
	untilNow := fleet.Span{From: fleet.NoTime, To: now}
	for i := 0; i < len(runs) && runs[i].From < now; {
		if i > 0 && isShortGap(&runs[i-1], &runs[i]) {
			classified = append(classified, runAcrossGap(&runs[i-1], &runs[i]))
		}
		class, count := r.classOfLeadingRuns(runs[i:], now)
		for _, run := range runs[i : i+count] {
			past := run.pieceWithin(untilNow)
			if !past.Empty() {
				classified = append(classified, classifiedRun{past, class})
			}
		}
		i += count
	}
	return classified
}

// classOfLeadingRuns returns the class of the first run, and how many runs from the first on it applies to. Quiet runs
// that follow each other with no gap are judged together, even if their holders differ.
func (r Rules) classOfLeadingRuns(runs []Run, now fleet.Time) (class Class, count int) {
	switch runs[0].State {
	case Unread:
		return Unknown, 1
	case Busy:
		return Active, 1
	case Lost:
		return Gone, 1
	}
	count = 1
	for count < len(runs) && runs[count].State == Quiet && runs[count].From == runs[count-1].To {
		count++
	}
	quietUntil := min(runs[count-1].To, now)
	if quietUntil.Sub(runs[0].From) >= r.After {
		return Idle, count
	}
	return Active, count
}

func isShortGap(before, after *Run) bool {
	return before.To < after.From && after.From.Sub(before.To) <= MaxGap
}

// runAcrossGap returns what can be assumed of the gap between two runs. The holders of both kept the device. What it
// did is not known, unless it was lost on both sides.
func runAcrossGap(before, after *Run) classifiedRun {
	gap := Run{
		Span:      fleet.Span{From: before.To, To: after.From},
		FromAgent: before.FromAgent && after.FromAgent,
		Holders:   intersectionOfHolders(before.Holders, after.Holders),
		Energy:    NoEnergy,
	}
	if before.State == Lost && after.State == Lost {
		return classifiedRun{gap, Gone}
	}
	return classifiedRun{gap, Unknown}
}
