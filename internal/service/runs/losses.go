package runs

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// recordEvery bounds the events of a loss that only grows. Readers get the rest from memory.
const recordEvery = 5 * fleet.Minute

// recorded is what the books have of an attempt's losses. Its JSON is stored.
type recorded struct {
	// Causes and Whole are hashes: of who is to blame, and of everything.
	Causes uint64     `json:"causes"`
	Whole  uint64     `json:"whole"`
	At     fleet.Time `json:"at"`
}

func recordOf(l fleet.Losses) recorded {
	causes, whole, at := fnv.New64a(), fnv.New64a(), l.Observed
	for _, loss := range l.List {
		fmt.Fprint(causes, loss.Cause, loss.Culprits, loss.Ongoing)
	}
	l.Observed = 0
	fmt.Fprint(whole, l.Spelt())
	return recorded{causes.Sum64(), whole.Sum64(), at}
}

// unrecorded returns the losses of a run's parts that differ from the books', as observed now.
// The caller holds the mutex of its entry.
func (r *Registry) unrecorded(run *Run) map[*part]fleet.Losses {
	news := map[*part]fleet.Losses{}
	for i, l := range run.Losses() {
		p := run.parts[i]
		before := cmp.Or(p.Recorded, new(recorded))
		l.Origin, l.Job = p.Origin, p.sums.Job
		if p.Origin != "" && len(p.Jobs) > 0 {
			l.Job = p.Jobs[0] // the other is that of whichever pod spoke last
		}
		l.Observed = max(fleet.At(r.Now()), before.At+1)
		if run.State != diagnose.Running {
			l.List = slices.Clone(l.List)
			for i := range l.List {
				l.List[i].Ongoing = false
			}
		}
		isWorthTelling := p.Recorded != nil || len(l.List) > 0 || l.Saved.Known()
		if isWorthTelling && recordOf(l).Whole != before.Whole {
			news[p] = l
		}
	}
	return news
}

// recordLosses leaves those that have only grown a little, unless all are wanted.
func (r *Registry) recordLosses(ctx context.Context, run *Run, all bool) error {
	news := r.unrecorded(run)
	maps.DeleteFunc(news, func(p *part, l fleet.Losses) bool {
		before := cmp.Or(p.Recorded, new(recorded))
		return !all && run.State == diagnose.Running && recordOf(l).Causes == before.Causes && l.Observed.Sub(before.At) < recordEvery
	})
	var list []fleet.Losses
	for _, p := range run.parts {
		if l, isNews := news[p]; isNews {
			list = append(list, l)
		}
	}
	if len(list) == 0 {
		return nil
	}
	if err := r.Record(ctx, list); err != nil {
		return err
	}
	for p, l := range news {
		p.Recorded = new(recordOf(l))
	}
	return nil
}

// Losses returns those of live runs that are newer than the books'.
func (r *Registry) Losses(ctx context.Context) (news []fleet.Losses) {
	_ = r.recover(ctx) // Tick reports the error
	for _, e := range r.entries() {
		e.mutex.Lock()
		if e.loaded {
			for _, run := range r.fresh(ctx, e) {
				news = slices.AppendSeq(news, maps.Values(r.unrecorded(run)))
			}
		}
		e.mutex.Unlock()
	}
	return news
}
