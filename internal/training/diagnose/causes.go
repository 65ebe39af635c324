package diagnose

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/step"
)

// This file finds the causes of a slow run that are no single rank's fault.

func (j *judgement) findSlowInput() {
	const minInputSteps = 3
	t := j.tally
	if t.Input < inputFraction*t.Measured || t.InputSteps < minInputSteps {
		return
	}

	j.inputLost = t.Input
	f := j.addFinding(Data, nil, t.Input)
	f.setStretch(t.allSteps(), true)
	f.Phase = new(phaseNames[dataPhase])
	f.Summary = fmt.Sprintf("The ranks wait for input for %s of the time", percent(t.Input/t.Measured))
	f.NextStep = "Give the data loader more workers or prefetching, or put the data on faster storage."
	f.addEvidence("The usual rank waits %s of a step of %s.",
		duration(t.perStep(t.Input)), duration(t.perStep(t.Measured)))
}

// findUnevenBatches looks at the uneven work that is left beyond the time which ranks and stages explain.
func (j *judgement) findUnevenBatches(explained float64) {
	const (
		highNoise       = 0.04
		minLostFraction = 0.06
	)
	t := j.tally
	lost := t.Uneven - explained
	if t.Compared < 2*minSteps || lost < minLostFraction*t.Measured {
		return
	}
	mostStepsAreUneven := 2*t.UnevenSteps >= t.Compared
	slowestRankChanges := t.Peers.Noise >= highNoise || (explained == 0 && mostStepsAreUneven)
	if !slowestRankChanges || t.oneRankHasAllDelays() {
		return
	}

	f := j.addFinding(Data, nil, lost)
	f.setStretch(t.allSteps(), true)
	f.isMinor = t.mostlyBlind()
	f.Summary = "The slowest rank changes from step to step, as with uneven batches"
	f.NextStep = "Balance the batches: bucket or pack sequences by length. " +
		"If they are even, look for pauses such as garbage collection."
	f.addEvidence("The slowest works %s longer than the mean. In %s of steps that is over a tenth of the step.",
		duration(t.perStep(lost)), percent(t.perStep(float64(t.UnevenSteps))))
}

// linkGBps returns what nccl-tests measured for messages of the run's mean size, or 0 if that is not known.
func (j *judgement) linkGBps() float64 {
	if j.options.Link == nil {
		return 0
	}
	return j.options.Link.BusGBps(j.tally.Flow.MessageBytes())
}

// findSlowNetwork blames the network if collectives are far slower than the link allows, or than they were earlier.
func (j *judgement) findSlowNetwork() {
	const recentSteps = 5
	t := j.tally
	worst := t.Network.Worst
	lostAgainstLink := j.lostAgainstLink()

	var f *RunFinding
	switch {
	case lostAgainstLink > 0:
		f = j.addFinding(Network, nil, lostAgainstLink)
		f.setStretch(t.allSteps(), true)
		f.Summary = fmt.Sprintf("No rank is late, yet collectives reach %s GB/s on a link that gives %s",
			figure(t.Flow.BusGBps()), figure(j.linkGBps()))
	case worst.Steps > 0:
		f = j.addFinding(Network, nil, worst.excess())
		f.setStretch(worst, t.Last-worst.Last < recentSteps)
		f.Summary = fmt.Sprintf("No rank is late, yet from step %d collectives take %s in place of %s",
			worst.First, duration(worst.meanValue()), duration(worst.meanUsual()))
	default:
		return
	}

	j.networkLost = f.lost
	f.Phase = new("wait")
	f.NextStep = "Check the links' error counters and other jobs' traffic, and run nccl-tests on these nodes."
	f.addEvidence("That is the wait of the last rank to arrive, which waits only for the data.")
	for i := range j.Ranks {
		f.Nodes = append(f.Nodes, j.Ranks[i].Host)
	}
	f.Nodes = distinct(f.Nodes)
}

// lostAgainstLink returns how much longer transfers took than the link's bandwidth needs. It returns 0 unless they
// took over twice as long, which cost 5% of the run, and clearly more than any slowdown during the run explains.
func (j *judgement) lostAgainstLink() float64 {
	t := j.tally
	needed := step.Ratio(t.Flow.BusBytes/1e6, j.linkGBps()) // Megabytes over GB/s are milliseconds.
	lost := t.Transfer - needed
	minLost := max(0.05*t.Measured, 1.5*t.Network.Worst.excess())
	if needed > 0 && t.Transfer > 2*needed && lost > minLost {
		return lost
	}
	return 0
}
