package diagnose

import "slices"

// stretch is a range of steps in which some figure, such as a rank's own work, was too high.
type stretch struct {
	// First and Last are the numbers of its first step and of its last late one.
	First, Last int64
	// From and To are when those steps began and ended.
	From, To int64
	// Steps counts all its steps, and Late counts those in which the figure was too high.
	Steps, Late int
	// These are sums over its steps: of the figure, of what the figure should have been, and of the steps' lengths.
	Value, Usual, Measured float64
}

func (s *stretch) add(summary *stepSummary, value, usual float64, isLate bool) {
	if s.Steps == 0 {
		s.First = summary.number
		s.From = max(0, summary.time-int64(summary.length))
	}
	s.Steps++
	s.Value += value
	s.Usual += usual
	s.Measured += summary.length
	if isLate {
		s.Late++
		s.Last = summary.number
		s.To = summary.time
	}
}

// excess returns how far the figure was too high in all.
func (s *stretch) excess() float64 { return max(0, s.Value-s.Usual) }

func (s *stretch) meanValue() float64 { return s.Value / float64(s.Steps) }

func (s *stretch) meanUsual() float64 { return s.Usual / float64(s.Steps) }

// shift follows a figure of the whole run, and finds when it stays above its own history.
type shift struct {
	// Usual is the lowest median that any block of steps has had.
	Usual float64
	// Block has the latest values, and Filled counts all the values so far.
	Block  [10]float64
	Filled int
	// Score rises by one with each late step, and falls by two with each other step.
	Score int
	// Open is the stretch since Score left zero. Worst is the costliest in which Score reached shiftAlarm.
	Open, Worst stretch
}

const shiftAlarm = 10

// add takes the figure of one step. The step is late if the figure is over the limit, once there is a history.
func (h *shift) add(s *stepSummary, value, limit float64) {
	hasHistory := h.Filled >= len(h.Block)
	if hasHistory && value > limit {
		h.addLate(s, value)
	} else {
		h.addOnTime(s, value)
	}
	h.learnUsual(value)
}

func (h *shift) addLate(s *stepSummary, value float64) {
	h.Open.add(s, value, h.Usual, true)
	h.Score = min(h.Score+1, 2*shiftAlarm)
	if h.Score < shiftAlarm {
		return
	}
	continuesWorst := h.Open.First == h.Worst.First
	if continuesWorst || h.Open.excess() > h.Worst.excess() {
		h.Worst = h.Open
	}
}

func (h *shift) addOnTime(s *stepSummary, value float64) {
	h.Score = max(h.Score-2, 0)
	if h.Score == 0 {
		h.Open = stretch{}
		return
	}
	h.Open.add(s, value, h.Usual, false)
}

func (h *shift) learnUsual(value float64) {
	h.Block[h.Filled%len(h.Block)] = value
	h.Filled++
	if h.Filled%len(h.Block) != 0 {
		return
	}

	slices.Sort(h.Block[:])
	blockMedian := median(h.Block[:])
	isFirstBlock := h.Filled == len(h.Block)
	if isFirstBlock || blockMedian < h.Usual {
		h.Usual = blockMedian
	}
}
