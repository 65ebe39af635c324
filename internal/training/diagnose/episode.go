package diagnose

import (
	"cmp"
	"slices"
)

// episode is a stretch in which one rank was slow.
type episode struct {
	// Stretch sums the rank's own work, against that of its peers.
	Stretch stretch
	// Index is the rank's place in attempt.Ranks.
	Index int32
	// Lost is the part of the extra work that held the other ranks up.
	Lost float64
	// Over is the rank's extra time in each phase, and Of is its peers' time in that phase.
	Over, Of phaseTimes
	Ongoing  bool
	// Period is the number of steps from one slow step to the next, if that is always the same.
	Period int64
	// Alone is set if the rank has no peers, and was compared with its own first steps.
	Alone bool
}

// steepExcess is so far beyond noise that a few steps of it are worth reporting.
const steepExcess = 0.15

// relativeExcess returns the rank's extra work as a fraction of its peers' work.
func (e *episode) relativeExcess() float64 { return e.Stretch.excess() / max(e.Stretch.Usual, 1e-6) }

// suspectStep is a step of a rank that is over the threshold, or has been lately.
type suspectStep struct {
	summary *stepSummary
	cell    *cell
	// own is the rank's own work, and peers is the median of its peers'.
	own, peers  float64
	peersPhases *phaseTimes
	// slack is how much longer than its peers the rank may work without holding up the run.
	slack   float64
	isAlone bool
	// Each of these implies the one before. A step is late from half the threshold on.
	isLate, isOverThreshold, isSpike bool
}

func (e *episode) add(s *suspectStep) {
	e.Stretch.add(s.summary, s.own, s.peers, s.isLate)
	e.Index = s.cell.Index
	e.Lost += max(0, s.own-s.peers-s.slack)
	for phase, ms := range s.cell.divideByPhase(s.own) {
		e.Over[phase] = e.Over[phase] + ms - s.peersPhases[phase]
		e.Of[phase] += s.peersPhases[phase]
	}
}

// addToEpisodes adds a step to each of the rank's episodes that it belongs in.
func (l *lag) addToEpisodes(s *suspectStep) {
	l.Open.add(s)
	l.Open.Alone = s.isAlone
	if s.isOverThreshold {
		l.Kept = l.Open
	}
	if !s.isSpike {
		return
	}

	l.Spikes.add(s)
	l.Spikes.Alone = s.isAlone
	if s.own-s.peers > unevenFraction*s.summary.length {
		l.Rhythm.addDelay(s)
	}
}

// closeEpisode ends the episode of a rank whose score is back at zero. It keeps only one that was long or steep.
func (t *tally) closeEpisode(l *lag) {
	const (
		longSteps   = 30
		maxEpisodes = 4096
	)
	if l.Named && (l.Kept.Stretch.Steps >= longSteps || l.Kept.relativeExcess() >= steepExcess) {
		if len(t.Episodes) == maxEpisodes {
			// The costlier half stays.
			slices.SortStableFunc(t.Episodes, func(a, b episode) int { return cmp.Compare(b.Lost, a.Lost) })
			t.Episodes = t.Episodes[:maxEpisodes/2]
		}
		t.Episodes = append(t.Episodes, l.Kept)
	}
	l.Named = false
	l.Open = episode{}
	l.Kept = episode{}
}

// blamedEpisodes returns all the episodes, past and current, in which a rank is to blame.
// With final, a few steps are enough if all of them agree, since no more will come.
func (t *tally) blamedEpisodes(final bool) []episode {
	var allSpikes, allDelays int
	for i := range t.Lags {
		allSpikes += t.Lags[i].Spikes.Stretch.Steps
		allDelays += t.Lags[i].Rhythm.Delays
	}
	meanOfOthers := func(all, own int) float64 { return float64(all-own) / float64(len(t.Lags)-1) }

	episodes := slices.Clone(t.Episodes)
	for i := range t.Lags {
		l := &t.Lags[i]
		spikes := l.Spikes.Stretch.Steps
		if l.Score == 0 && spikes == 0 {
			continue
		}

		// A periodic or intermittent episode covers the rank's past ones, so it replaces them.
		isOfThisRank := func(past episode) bool { return past.Index == int32(i) }
		current := l.Kept
		switch {
		case l.isPeriodic(meanOfOthers(allDelays, l.Rhythm.Delays)):
			episodes = slices.DeleteFunc(episodes, isOfThisRank)
			current = l.Rhythm.wholeEpisode(t.Last)
		case l.isIntermittent(meanOfOthers(allSpikes, spikes)):
			episodes = slices.DeleteFunc(episodes, isOfThisRank)
			current = l.intermittentEpisode(t.Last)
		case l.Named:
			const recentSteps = 3
			current.Ongoing = l.Score >= alarmScore || t.Last-current.Stretch.Last < recentSteps
		case final && l.wasAlwaysFarOver():
			current.Ongoing = true
		default:
			continue
		}
		episodes = append(episodes, current)
	}

	const minLostFraction = 0.015
	return slices.DeleteFunc(episodes, func(e episode) bool { return e.Lost < minLostFraction*e.Stretch.Measured })
}

// isPeriodic reports whether the rank is slow at regular intervals, and that explains most of what it costs.
// It takes the mean number of delays of the other ranks.
func (l *lag) isPeriodic(othersDelays float64) bool {
	return l.Rhythm.isRegular(othersDelays) && l.Rhythm.Episode.Lost >= l.Kept.Lost/2
}

// isIntermittent reports whether the rank is slow only now and then, but far more often than the others.
// It takes the mean number of spikes of the other ranks.
func (l *lag) isIntermittent(othersSpikes float64) bool {
	const minSpikes = 12
	spikes := l.Spikes.Stretch.Steps
	span := int(l.Spikes.Stretch.Last - l.Spikes.Stretch.First)

	isFrequent := spikes >= minSpikes && 10*spikes >= l.Steps // in a tenth of its steps
	standsOut := float64(spikes) >= 5*(othersSpikes+1)
	exceedsCurrentEpisode := 2*spikes > 3*l.Kept.Stretch.Steps
	hasGaps := 2*spikes < span*3/2 // in under three quarters of the steps that the spikes span
	return isFrequent && standsOut && exceedsCurrentEpisode && hasGaps
}

// intermittentEpisode returns the rank's spikes together with the ordinary steps between them.
func (l *lag) intermittentEpisode(lastStep int64) episode {
	const recentSteps = 20
	e := l.Spikes
	s := &e.Stretch
	spikes := s.Steps
	s.Steps = min(l.Steps, int(s.Last-s.First)+1)
	// An ordinary step is taken to be as long as a spike without the time that it lost.
	s.Measured += float64(s.Steps-spikes) * max(0, s.Measured-e.Lost) / float64(spikes)
	e.Ongoing = lastStep-s.Last < recentSteps
	return e
}

// wasAlwaysFarOver reports whether each of the rank's few steps was a spike, with a steep excess overall.
func (l *lag) wasAlwaysFarOver() bool {
	spikes := l.Spikes.Stretch.Steps
	return spikes >= minFinalSteps && spikes == l.Steps && l.Kept.relativeExcess() >= steepExcess
}
