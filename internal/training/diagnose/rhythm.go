package diagnose

// rhythm finds a rank that is slow at regular intervals, such as one that logs in every tenth step.
// A delay is a step in which the rank alone cost the run a tenth of its time.
type rhythm struct {
	// Episode has the delays that keep to Period.
	Episode episode
	Period  int64
	// Size is the length of a usual delay. It moves slowly, so that a checkpoint that falls on the period
	// does not make the delays after it look like chance.
	Size float64
	// Delays counts all the delays. Strays counts those of about the usual size that do not keep to Period.
	Delays, Strays int
}

// It takes enoughRepeats to show a rhythm if other ranks have delays too, and fewRepeats if they have none.
const (
	enoughRepeats = 5
	fewRepeats    = 3
)

// addDelay counts a delay, and adds it to the episode if it belongs there.
func (r *rhythm) addDelay(s *suspectStep) {
	size := s.own - s.peers
	r.Delays++
	if !r.admit(s.summary.number, size) {
		return
	}

	if r.Episode.Stretch.Steps == 0 {
		r.Size = size
	} else {
		r.Size += (min(size, 2*r.Size) - r.Size) / 4
	}
	r.Episode.add(s)
}

// admit reports whether a delay belongs in the episode. If the delays so far turn out to have no rhythm,
// it empties the episode, which then starts again with this delay.
func (r *rhythm) admit(stepNumber int64, size float64) bool {
	repeats := r.Episode.Stretch.Steps
	if repeats == 0 {
		return true
	}
	gap := stepNumber - r.Episode.Stretch.Last

	switch {
	case size < r.Size/2:
		// This is a small chance delay between two periodic ones.
		return false
	case size > 2*r.Size && repeats < fewRepeats:
		// The episode began with small chance delays.
		r.Episode = episode{}
		r.Strays = 0
		return true
	case repeats == 1:
		r.Period = gap
		return true
	case gap%r.Period == 0 && gap <= 2*r.Period:
		// One delay may be missing, since a step in which a checkpoint was saved is not compared.
		return true
	case gap%r.Period == 0 && repeats >= enoughRepeats:
		// Several are missing, which counts against the rhythm.
		r.Strays++
		return true
	case repeats >= fewRepeats && r.Strays < repeats:
		r.Strays++
		return false
	}
	r.Strays += repeats
	r.Episode = episode{}
	return true
}

// isRegular reports whether the delays have a rhythm. It takes the mean number of delays of the other ranks.
func (r *rhythm) isRegular(othersDelays float64) bool {
	repeats := r.Episode.Stretch.Steps
	if r.Period < 2 || 4*r.Strays > repeats {
		return false
	}
	if repeats >= enoughRepeats {
		return float64(repeats) >= 3*othersDelays
	}
	return repeats >= fewRepeats && othersDelays == 0 && r.Delays == repeats
}

// wholeEpisode returns the periodic delays together with the ordinary steps between them.
func (r *rhythm) wholeEpisode(lastStep int64) episode {
	e := r.Episode
	s := &e.Stretch
	steps := s.Last - s.First + r.Period
	ordinaryLength := max(0, s.Measured-e.Lost) / float64(s.Late)
	s.Measured += float64(steps-int64(s.Late)) * ordinaryLength
	s.Steps = int(steps)
	e.Period = r.Period
	e.Ongoing = lastStep-s.Last <= 2*r.Period
	return e
}

// oneRankHasAllDelays reports whether most steps are even, and the others are all due to the same rank.
func (t *tally) oneRankHasAllDelays() bool {
	var all, most int
	for i := range t.Lags {
		all += t.Lags[i].Rhythm.Delays
		most = max(most, t.Lags[i].Rhythm.Delays)
	}
	return most > 0 && most == all && 2*t.UnevenSteps < t.Compared
}
