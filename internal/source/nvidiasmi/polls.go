package nvidiasmi

import (
	"fmt"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
)

// nvidia-smi lists its GPUs in the same order at each poll, within moments of each other.
const (
	pollGap      = 400 * time.Millisecond
	mostInPoll   = 32
	pollsToLearn = 3
)

const nameYourGPUs = "the rows do not say which GPU each is of, and their times do not show it; add index or uuid to --query-gpu"

// polls tells apart the GPUs of one node in a log that does not name them, by their places in each poll.
type polls struct {
	samples *source.Samples
	// held are the polls that have not been passed on, the last of which may not be over.
	held [][]heldRow
	// size is the number of GPUs, once that is known.
	size int
}

type heldRow struct {
	gpu        device.GPU
	line       int
	impossible int
	bad        error
}

// add takes a row, and whether a header came just before it.
func (p *polls) add(row heldRow, afterHeader bool) error {
	if len(p.held) == 0 || afterHeader || p.isLaterPoll(row.gpu.Time) {
		if err := p.passOn(false); err != nil {
			return err
		}
		p.held = append(p.held, nil)
	}
	poll := &p.held[len(p.held)-1]
	if len(*poll) == mostInPoll {
		return p.samples.Errorf(row.line, nameYourGPUs)
	}
	*poll = append(*poll, row)
	return nil
}

func (p *polls) isLaterPoll(at *time.Time) bool {
	poll := p.held[len(p.held)-1]
	before := poll[len(poll)-1].gpu.Time
	return at != nil && before != nil && at.Sub(*before).Abs() >= pollGap
}

// passOn takes whether the file has ended. A log may start or end in the middle of a poll.
func (p *polls) passOn(ended bool) error {
	if p.size == 0 && len(p.held) < pollsToLearn && !ended {
		return nil
	}
	if p.size == 0 {
		for _, poll := range p.held {
			p.size = max(p.size, len(poll))
		}
	}
	held := p.held
	p.held = nil
	for _, poll := range held {
		if len(poll) > p.size {
			return p.samples.Errorf(poll[0].line, nameYourGPUs)
		}
		if len(poll) < p.size {
			p.samples.Problem(poll[0].line, fmt.Sprintf("this poll has %d of the %d GPUs, and its rows do not say which; add index or uuid to --query-gpu", len(poll), p.size))
			continue
		}
		for i, row := range poll {
			row.gpu.Row = new(i)
			if err := p.samples.AddGPU(row.line, row.gpu, row.impossible, row.bad); err != nil {
				return err
			}
		}
	}
	return nil
}
