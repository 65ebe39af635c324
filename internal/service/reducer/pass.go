package reducer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	maxBatch = 1024
	// maxPoints bounds a pass to about 100 MiB.
	maxPoints = 2_000_000
	// An hour that keeps getting samples waits this long, unless someone asks for it. Each pass
	// reads the whole hour again.
	patience    = 5 * time.Minute
	checkPeriod = 30 * time.Second
)

// Run reduces in the background until ctx ends.
func (r *Reducer) Run(ctx context.Context) {
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	for ctx.Err() == nil {
		now := r.options.Now()
		_, err := r.reduce(ctx, func(at activity.NodeHour, h *dirtyHour) bool {
			return h.stale() && now.Sub(h.staleSince) > patience || !r.filling(at) && now.Sub(h.writtenAt) > checkPeriod
		})
		if err != nil && ctx.Err() == nil {
			r.options.Log.Error("reducing samples to activity", "error", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// CatchUp reduces what was written before the call, for the hours that are wanted. It
// starts no pass after a time, and returns how many hours it left.
func (r *Reducer) CatchUp(ctx context.Context, within time.Duration, wanted func(at activity.NodeHour, byAgent bool) bool) (left int, _ error) {
	patient, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	left, err := r.reduce(patient, func(at activity.NodeHour, h *dirtyHour) bool { return h.stale() && wanted(at, h.byAgent) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = ctx.Err()
	}
	return left, err
}

// beforeDeleting also seals the hours: worked out again from what is left of their
// samples, they would lose activity.
func (r *Reducer) beforeDeleting(ctx context.Context, table string, from, to int64) error {
	if _, isSource := activity.Sources()[table]; !isSource {
		return nil
	}
	span := fleet.Span{From: fleet.Time(from / sample.Millisecond), To: fleet.Time(to / sample.Millisecond).Add(activity.Reach)}
	_, err := r.reduce(ctx, func(at activity.NodeHour, h *dirtyHour) bool { return h.stale() && !at.Span().Clip(span).Empty() })
	if err == nil {
		err = r.inTurn(ctx, func() error { return r.options.Books.SealActivity(ctx, span) })
	}
	if err != nil {
		return fmt.Errorf("the samples stay until they are reduced to activity: %w", err)
	}
	return nil
}

func (r *Reducer) inTurn(ctx context.Context, work func() error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errTooManyPoints = errors.New("too many points for one pass")

// reduce takes the chosen hours oldest first. A pass that has begun ends, or a caller
// with little patience would never get anywhere. Hours whose samples are damaged are left.
func (r *Reducer) reduce(ctx context.Context, chosen func(activity.NodeHour, *dirtyHour) bool) (left int, _ error) {
	var queue []activity.NodeHour
	r.mutex.Lock()
	asked := r.writes
	for at, h := range r.hours {
		if chosen(at, h) {
			queue = append(queue, at)
		}
	}
	r.mutex.Unlock()
	slices.SortFunc(queue, func(a, b activity.NodeHour) int {
		return cmp.Or(cmp.Compare(a.Hour, b.Hour), cmp.Compare(a.Node, b.Node))
	})
	var damage error
	unreadable := 0
	for len(queue) > 0 {
		err := r.inTurn(ctx, func() error {
			n := 1
			reach := fleet.Day
			if damage != nil {
				reach = fleet.Hour
			}
			for n < min(len(queue), r.batch) && queue[n].Hour.Sub(queue[0].Hour) < reach {
				n++
			}
			err := r.pass(context.WithoutCancel(ctx), queue[:n], asked)
			if errors.Is(err, errTooManyPoints) {
				r.batch = n / 2
				return nil
			}
			// A damaged file must hold up only its own hours, so from then on they are taken one by one.
			if errors.As(err, new(store.Damage)) {
				if damage != nil {
					queue, unreadable = queue[n:], unreadable+n
				}
				damage = err
				return nil
			}
			if err == nil {
				queue = queue[n:]
			}
			return err
		})
		if err != nil || len(queue) > 0 && ctx.Err() != nil {
			return len(queue) + unreadable, cmp.Or(err, ctx.Err())
		}
	}
	return unreadable, nil
}

// pass skips the hours that another has seen to since they were asked for.
func (r *Reducer) pass(ctx context.Context, hours []activity.NodeHour, asked int64) error {
	r.mutex.Lock()
	r.writes++
	began := r.writes
	hours = slices.DeleteFunc(slices.Clone(hours), func(at activity.NodeHour) bool { return r.hours[at] == nil || r.hours[at].reduced > asked })
	r.mutex.Unlock()
	if len(hours) == 0 {
		return nil
	}
	span := fleet.Span{From: hours[0].Hour, To: hours[len(hours)-1].Span().To}
	collector, err := r.collect(ctx, hours, span)
	if err != nil {
		return err
	}
	sealed := map[activity.NodeHour]activity.Devices{}
	err = r.options.Books.Activity(ctx, fleet.AllAccounts(), store.ActivityQuery{Span: span, Sealed: true}, func(h activity.Hour) error {
		sealed[h.NodeHour] = h.Devices
		return nil
	})
	var found fleet.Records
	reduced := make([]activity.Hour, len(hours))
	for i, at := range hours {
		hour, faults := collector.Reduce(at, r.options.Rules.Below)
		hour.Devices.Underlay(sealed[at])
		if reduced[i] = hour; at.Node != "" {
			found.Faults = append(found.Faults, faults...)
		}
	}
	if err == nil && len(found.Faults) > 0 {
		_, err = r.options.Books.Append(ctx, found.Events, store.Source{Sender: store.TheServer, Received: fleet.At(r.options.Now())}, nil)
	}
	if err != nil {
		return err
	}
	return r.save(ctx, reduced, began)
}

func (r *Reducer) collect(ctx context.Context, hours []activity.NodeHour, span fleet.Span) (*activity.Collector, error) {
	collector := activity.NewCollector(hours)
	for table, fields := range activity.Sources() {
		scan := store.Scan{Table: table, Fields: fields, From: int64(span.From.Add(-activity.Reach)) * sample.Millisecond, To: int64(span.To) * sample.Millisecond}
		scan.Series = collector.Series(table)
		err := r.Scan(ctx, fleet.AllAccounts(), scan, func(row *sample.Row) error {
			if collector.Add(row); collector.Points > maxPoints && len(hours) > 1 {
				return errTooManyPoints
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(hours) == r.batch && collector.Points < maxPoints/4 {
		r.batch = min(2*r.batch, maxBatch)
	}
	return collector, nil
}
