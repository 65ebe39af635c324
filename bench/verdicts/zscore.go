package main

import (
	"math"

	"github.com/gputally/gputally/internal/model/step"
)

const (
	zScoreLimit  = 2.5
	zScoreStreak = 5
)

// zScore is the peer. It accuses a rank whose own work is more than zScoreLimit standard deviations above the mean of
// all ranks in zScoreStreak steps in a row.
type zScore struct {
	// ownWorkMS is each rank's time in the current step, less waits and checkpoints. It is 0 if the line is missing.
	ownWorkMS []float64
	// streaks counts the steps in a row in which each rank was over the limit. A missing line does not end a streak.
	streaks []int
}

func newZScore(ranks int) *zScore {
	return &zScore{ownWorkMS: make([]float64, ranks), streaks: make([]int, ranks)}
}

func (z *zScore) add(line *step.Line) {
	z.ownWorkMS[line.Rank] = line.Get(step.StepMS) - line.Get(step.WaitMS) - line.Get(step.CheckpointMS)
}

// finishStep judges the lines that were added since the last call, and returns the ranks that stand accused.
func (z *zScore) finishStep() (accused []int) {
	limit := z.limitMS()
	for rank, work := range z.ownWorkMS {
		if work > limit {
			z.streaks[rank]++
		} else if work > 0 {
			z.streaks[rank] = 0
		}
		if z.streaks[rank] >= zScoreStreak {
			accused = append(accused, rank)
		}
	}
	clear(z.ownWorkMS)
	return accused
}

func (z *zScore) limitMS() float64 {
	var count, sum, sumOfSquares float64
	for _, work := range z.ownWorkMS {
		if work > 0 {
			count++
		}
		sum += work
		sumOfSquares += work * work
	}
	mean := sum / count
	variance := sumOfSquares/count - sum*sum/count/count
	return mean + zScoreLimit*math.Sqrt(variance)
}
