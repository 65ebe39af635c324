package runs

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/gputally/gputally/internal/diagnose"
	"github.com/gputally/gputally/internal/fleet"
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
	fmt.Fprint(whole, l)
	return recorded{causes.Sum64(), whole.Sum64(), at}
}

// unrecorded returns the attempts of which the books have other losses, as observed now.
func (r *Registry) unrecorded(k *kept, s *diagnose.Standing) (news []fleet.Losses) {
	for _, l := range s.Losses() {
		before, known := k.Losses[l.Attempt]
		if l.Observed = max(fleet.At(r.Now()), before.At+1); s.State != diagnose.Running {
			l.List = slices.Clone(l.List)
			for i := range l.List {
				l.List[i].Ongoing = false
			}
		}
		if (known || len(l.List) > 0 || l.Saved.Known()) && recordOf(l).Whole != before.Whole {
			news = append(news, l)
		}
	}
	return news
}

// recordLosses leaves those that have only grown a little, unless all are wanted.
func (r *Registry) recordLosses(ctx context.Context, k *kept, s *diagnose.Standing, all bool) error {
	news := slices.DeleteFunc(r.unrecorded(k, s), func(l fleet.Losses) bool {
		before := k.Losses[l.Attempt]
		return !all && s.State == diagnose.Running && recordOf(l).Causes == before.Causes && l.Observed.Sub(before.At) < recordEvery
	})
	if len(news) == 0 {
		return nil
	} else if err := r.Record(ctx, news); err != nil {
		return err
	}
	if k.Losses == nil {
		k.Losses = map[int64]recorded{}
	}
	for _, l := range news {
		k.Losses[l.Attempt] = recordOf(l)
	}
	return nil
}

// Losses returns those of live runs that are newer than the books'.
func (r *Registry) Losses(ctx context.Context) (news []fleet.Losses) {
	for _, e := range r.entries() {
		if e.mutex.Lock(); e.loaded {
			news = append(news, r.unrecorded(&e.kept, r.fresh(ctx, e))...)
		}
		e.mutex.Unlock()
	}
	return news
}
