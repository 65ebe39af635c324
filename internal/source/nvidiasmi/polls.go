package nvidiasmi

import (
	"fmt"
	"time"

	"github.com/gputally/gputally/internal/source"
)

const (
	// minPollGap is the least time between two rows that starts a new poll. The rows of one poll are closer.
	minPollGap     = 400 * time.Millisecond
	maxGPUsPerPoll = 32
	// pollsToLearnFrom is how many polls are seen before the number of GPUs is decided. One is not enough, because
	// a log may start in the middle of a poll.
	pollsToLearnFrom = 3
)

const unnamedGPUsMessage = "the rows do not say which GPU each is of, and their times do not show it; " +
	"add index or uuid to --query-gpu"

// pollGrouper tells one node's GPUs apart in a log whose rows do not name them. nvidia-smi lists the GPUs in the same
// order in each poll, so a row's place in its poll identifies its GPU.
type pollGrouper struct {
	samples *source.Samples
	// polls have not been added to samples yet. The last one may be unfinished.
	polls [][]record
	// gpuCount is 0 until it is known.
	gpuCount int
}

// add takes the next row. A repeated header just before it also starts a new poll.
func (g *pollGrouper) add(row record, isAfterHeader bool) error {
	if len(g.polls) == 0 || isAfterHeader || g.isAfterGap(*row.gpu.Time) {
		if g.gpuCount > 0 || len(g.polls) >= pollsToLearnFrom {
			if err := g.flush(); err != nil {
				return err
			}
		}
		g.polls = append(g.polls, nil)
	}
	last := len(g.polls) - 1
	if len(g.polls[last]) == maxGPUsPerPoll {
		return g.samples.Errorf(row.line, unnamedGPUsMessage)
	}
	g.polls[last] = append(g.polls[last], row)
	return nil
}

// isAfterGap reports whether a time is too far from that of the previous row to be in the same poll.
func (g *pollGrouper) isAfterGap(at time.Time) bool {
	poll := g.polls[len(g.polls)-1]
	previous := poll[len(poll)-1]
	return at.Sub(*previous.gpu.Time).Abs() >= minPollGap
}

// flush adds the waiting polls to the samples. The first time, it takes the longest of them to have all the GPUs.
func (g *pollGrouper) flush() error {
	polls := g.polls
	g.polls = nil
	if g.gpuCount == 0 {
		for _, poll := range polls {
			g.gpuCount = max(g.gpuCount, len(poll))
		}
	}
	for _, poll := range polls {
		if err := g.addPoll(poll); err != nil {
			return err
		}
	}
	return nil
}

func (g *pollGrouper) addPoll(poll []record) error {
	if len(poll) > g.gpuCount {
		return g.samples.Errorf(poll[0].line, unnamedGPUsMessage)
	}
	if len(poll) < g.gpuCount {
		g.samples.Problem(poll[0].line, fmt.Sprintf(
			"this poll has %d of the %d GPUs, and its rows do not say which; add index or uuid to --query-gpu",
			len(poll), g.gpuCount))
		return nil
	}
	for place, row := range poll {
		row.gpu.Row = new(place)
		if err := row.addTo(g.samples); err != nil {
			return err
		}
	}
	return nil
}
