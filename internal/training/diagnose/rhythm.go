package diagnose

// rhythm finds a rank that is slow at regular intervals, as one is that logs in every tenth step.
// A delay is a step in which the rank alone cost the run a tenth of its time.
type rhythm struct {
	// Episode has the delays that keep to Period.
	Episode episode
	Period  int64
	// Size is that of a usual delay. It moves slowly, so that a checkpoint that falls on the beat
	// does not make the delays after it look like hiccups.
	Size float64
	// Delays counts all of them, and Strays those of about the episode's size that are not in it.
	Delays, Strays int
}

// enoughRepeats show a rhythm where other ranks have delays too. Where they have none, fewRepeats do.
const (
	enoughRepeats = 5
	fewRepeats    = 3
)

// fits takes a delay, and reports whether it is to be added to the episode.
func (r *rhythm) fits(number int64, size float64) bool {
	r.Delays++
	if !r.keepsTheBeat(number, size) {
		return false
	}
	if r.Episode.Stretch.Steps == 0 {
		r.Size = size
	} else {
		r.Size += (min(size, 2*r.Size) - r.Size) / 4
	}
	return true
}

// keepsTheBeat starts the episode again when the delays so far turn out to have no rhythm.
func (r *rhythm) keepsTheBeat(number int64, size float64) bool {
	s := &r.Episode.Stretch
	if s.Steps == 0 {
		return true
	}
	gap := number - s.Last
	switch {
	case size < r.Size/2: // a hiccup between two delays
		return false
	case size > 2*r.Size && s.Steps < fewRepeats: // the episode began with a hiccup
		r.Episode = episode{}
		r.Strays = 0
		return true
	case s.Steps == 1:
		r.Period = gap
		return true
	case gap%r.Period == 0 && (gap <= 2*r.Period || s.Steps >= enoughRepeats):
		// A step in which a checkpoint was saved may be missing. One of many that are is no rhythm.
		if gap > 2*r.Period {
			r.Strays++
		}
		return true
	case s.Steps >= fewRepeats && r.Strays < s.Steps:
		r.Strays++
		return false
	}
	r.Strays += s.Steps
	r.Episode = episode{}
	return true
}

// isRegular takes the mean number of delays of the other ranks.
func (r *rhythm) isRegular(others float64) bool {
	repeats := r.Episode.Stretch.Steps
	if r.Period < 2 || 4*r.Strays > repeats {
		return false
	}
	if repeats >= enoughRepeats {
		return float64(repeats) >= 3*others
	}
	return repeats >= fewRepeats && others == 0 && r.Delays == repeats
}

// whole returns the episode with the ordinary steps between its delays. It takes the run's last step.
func (r *rhythm) whole(last int64) episode {
	e := r.Episode
	s := &e.Stretch
	steps := s.Last - s.First + r.Period
	ordinary := max(0, s.Measured-e.Lost) / float64(s.Late)
	s.Measured += float64(steps-int64(s.Late)) * ordinary
	s.Steps = int(steps)
	e.Period = r.Period
	e.Ongoing = last-s.Last <= 2*r.Period
	return e
}

// oneRankHasAllDelays reports whether most steps are even, and the others are all due to the same rank.
func (t *tally) oneRankHasAllDelays() bool {
	all, most := 0, 0
	for i := range t.Lags {
		all += t.Lags[i].Rhythm.Delays
		most = max(most, t.Lags[i].Rhythm.Delays)
	}
	return most > 0 && most == all && 2*t.UnevenSteps < t.Compared
}
