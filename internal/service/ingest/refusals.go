package ingest

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

// limitCauses are the rejections that come from a limit of the store. The row itself was good, so
// its sender is losing data.
var limitCauses = []sample.Cause{
	sample.TooManySeries,
	sample.TooManyTables,
	sample.TooManyColumns,
	sample.TooManyDays,
}

// Refusal is the latest row that one of the store's limits has refused.
type Refusal struct {
	sample.Rejection
	At time.Time
}

// refusals remembers the latest Refusal of each limit, for the samples_refused alert.
type refusals struct {
	mutex  sync.Mutex
	latest map[sample.Cause]Refusal
}

func (r *refusals) note(rejected []sample.Rejection, now func() time.Time) {
	if len(rejected) == 0 {
		return
	}
	at := now()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.latest == nil {
		r.latest = map[sample.Cause]Refusal{}
	}
	for _, rejection := range rejected {
		if slices.Contains(limitCauses, rejection.Cause) {
			r.latest[rejection.Cause] = Refusal{Rejection: rejection, At: at}
		}
	}
}

// Refusals returns the latest refusal of each limit that has refused any row, in no order.
func (in *Intake) Refusals() []Refusal {
	in.refusals.mutex.Lock()
	defer in.refusals.mutex.Unlock()
	return slices.Collect(maps.Values(in.refusals.latest))
}
