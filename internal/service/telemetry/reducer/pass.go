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
	// maxBatchSize is the most node-hours in one pass.
	maxBatchSize = 1024
	// maxPoints bounds a pass to about 100 MiB.
	maxPoints = 2_000_000
	// maxStaleness is how long an hour that keeps getting samples waits, unless a reader asks for
	// it. Each pass reads the whole hour again, so passes should be few.
	maxStaleness = 5 * time.Minute
	checkPeriod  = 30 * time.Second
)

var errTooManyPoints = errors.New("too many points for one pass")

// Run reduces hours in the background until ctx ends.
func (r *Reducer) Run(ctx context.Context) {
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	for ctx.Err() == nil {
		now := r.options.Now()
		_, err := r.reduce(ctx, func(at activity.NodeHour, hour *dirtyHour) bool {
			isOverdue := hour.isStale() && now.Sub(hour.staleSince) > maxStaleness
			isFinished := !r.isBeingFilled(at) && now.Sub(hour.writtenAt) > checkPeriod
			return isOverdue || isFinished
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

// CatchUp reduces what was written before the call, for the hours that are wanted. It starts no
// pass once the time limit is over, and returns how many of those hours are still not reduced.
func (r *Reducer) CatchUp(
	ctx context.Context,
	limit time.Duration,
	wanted func(at activity.NodeHour, byAgent bool) bool,
) (left int, _ error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	left, err := r.reduce(limited, func(at activity.NodeHour, hour *dirtyHour) bool {
		return hour.isStale() && wanted(at, hour.mayBeByAgent)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return left, ctx.Err() // Reaching the limit is no error, but reaching the caller's deadline is.
	}
	return left, err
}

// beforeDeleting is called by the sample store before it deletes the samples of a table between
// two times, in nanoseconds. An error keeps the samples.
func (r *Reducer) beforeDeleting(ctx context.Context, table string, from, to int64) error {
	if _, isSource := activity.ReducedFields()[table]; !isSource {
		return nil
	}
	span := fleet.Span{
		From: fleet.Time(from / sample.Millisecond),
		To:   fleet.Time(to / sample.Millisecond).Add(activity.MaxSampleValidity),
	}
	if err := r.reduceAndSeal(ctx, span); err != nil {
		return fmt.Errorf("the samples stay until they are reduced to activity: %w", err)
	}
	return nil
}

// reduceAndSeal brings a span's activity up to date and seals it. Without the seal, a late sample
// would have its hour worked out again from the samples that are left, and activity would be lost.
func (r *Reducer) reduceAndSeal(ctx context.Context, span fleet.Span) error {
	_, err := r.reduce(ctx, func(at activity.NodeHour, hour *dirtyHour) bool {
		return hour.isStale() && !at.Span().Clip(span).Empty()
	})
	if err != nil {
		return err
	}
	return r.withPassLock(ctx, func() error { return r.options.Books.SealActivity(ctx, span) })
}

func (r *Reducer) withPassLock(ctx context.Context, work func() error) error {
	select {
	case r.passLock <- struct{}{}:
		defer func() { <-r.passLock }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// workQueue is the hours that one call of reduce has yet to do.
type workQueue struct {
	hours []activity.NodeHour // oldest first
	// chosenAt is Reducer.sequence when the hours were chosen.
	chosenAt int64
	// sawDamage is set once a pass has met a damaged file.
	sawDamage bool
	// unreadable counts the hours that were given up because their samples are damaged.
	unreadable int
}

// nextBatch returns the hours for one pass, which spans less than a day. After damage was seen it
// spans a single hour, so that a damaged file holds up only its own hours.
func (q *workQueue) nextBatch(maxSize int) []activity.NodeHour {
	maxSpan := fleet.Day
	if q.sawDamage {
		maxSpan = fleet.Hour
	}
	size := 1
	for size < min(len(q.hours), maxSize) && q.hours[size].Hour.Sub(q.hours[0].Hour) < maxSpan {
		size++
	}
	return q.hours[:size]
}

// reduce works out the chosen hours, oldest first. It returns how many are left, because ctx
// ended, a pass failed or their samples are damaged.
func (r *Reducer) reduce(ctx context.Context, isChosen func(activity.NodeHour, *dirtyHour) bool) (left int, _ error) {
	queue := r.choose(isChosen)
	for len(queue.hours) > 0 {
		// A pass that has begun is finished, or a caller with a short deadline would never make progress.
		err := r.withPassLock(ctx, func() error { return r.reduceNextBatch(context.WithoutCancel(ctx), queue) })
		if err != nil {
			return len(queue.hours) + queue.unreadable, err
		}
		if len(queue.hours) > 0 && ctx.Err() != nil {
			return len(queue.hours) + queue.unreadable, ctx.Err()
		}
	}
	return queue.unreadable, nil
}

func (r *Reducer) choose(isChosen func(activity.NodeHour, *dirtyHour) bool) *workQueue {
	r.mutex.Lock()
	queue := &workQueue{chosenAt: r.sequence}
	for at, hour := range r.hours {
		if isChosen(at, hour) {
			queue.hours = append(queue.hours, at)
		}
	}
	r.mutex.Unlock()

	slices.SortFunc(queue.hours, func(a, b activity.NodeHour) int {
		return cmp.Or(cmp.Compare(a.Hour, b.Hour), cmp.Compare(a.Node, b.Node))
	})
	return queue
}

// reduceNextBatch runs one pass. A batch that proves too large, or is the first to meet damage,
// stays in the queue to be tried again in smaller parts. The caller holds passLock.
func (r *Reducer) reduceNextBatch(ctx context.Context, queue *workQueue) error {
	batch := queue.nextBatch(r.batchSize)
	err := r.runPass(ctx, batch, queue.chosenAt)
	isDamaged := errors.As(err, new(store.Damage))
	switch {
	case errors.Is(err, errTooManyPoints):
		r.batchSize = len(batch) / 2
		return nil
	case isDamaged && !queue.sawDamage:
		queue.sawDamage = true
		return nil
	case isDamaged:
		queue.unreadable += len(batch)
	case err != nil:
		return err
	}
	queue.hours = queue.hours[len(batch):]
	return nil
}

// runPass reads the samples of some hours, and saves their activity and the faults found in them.
func (r *Reducer) runPass(ctx context.Context, batch []activity.NodeHour, chosenAt int64) error {
	hours, began := r.beginPass(batch, chosenAt)
	if len(hours) == 0 {
		return nil
	}
	span := fleet.Span{From: hours[0].Hour, To: hours[len(hours)-1].Span().To}
	collector, err := r.collectSamples(ctx, hours, span)
	if err != nil {
		return err
	}
	sealed, err := r.sealedActivity(ctx, span)
	if err != nil {
		return err
	}

	var found fleet.Records
	reduced := make([]activity.Hour, len(hours))
	for i, at := range hours {
		hour, faults := collector.Reduce(at, r.options.Rules.Below)
		hour.Devices.FillGapsFrom(sealed[at])
		reduced[i] = hour
		if at.Node != "" {
			found.Faults = append(found.Faults, faults...)
		}
	}
	if len(found.Faults) > 0 {
		source := store.Source{Sender: store.TheServer, Received: fleet.At(r.options.Now())}
		if _, err := r.options.Books.Append(ctx, found.Events, source, nil); err != nil {
			return err
		}
	}
	return r.save(ctx, reduced, began)
}

// beginPass returns the pass's sequence number, and the hours of a batch that no other pass has
// reduced since they were chosen.
func (r *Reducer) beginPass(batch []activity.NodeHour, chosenAt int64) (hours []activity.NodeHour, began int64) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.sequence++
	for _, at := range batch {
		if hour, ok := r.hours[at]; ok && hour.lastPass <= chosenAt {
			hours = append(hours, at)
		}
	}
	return hours, r.sequence
}

// sealedActivity returns the saved activity of the hours whose samples may be gone.
func (r *Reducer) sealedActivity(ctx context.Context, span fleet.Span) (map[activity.NodeHour]activity.Devices, error) {
	sealed := map[activity.NodeHour]activity.Devices{}
	query := store.ActivityQuery{Span: span, Sealed: true}
	err := r.options.Books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error {
		sealed[hour.NodeHour] = hour.Devices
		return nil
	})
	return sealed, err
}

// collectSamples reads the samples that bear on some hours, which span covers. If a full batch
// turns out to be light, it lets later batches be larger.
func (r *Reducer) collectSamples(
	ctx context.Context, hours []activity.NodeHour, span fleet.Span,
) (*activity.Collector, error) {
	collector := activity.NewCollector(hours)
	for table, fields := range activity.ReducedFields() {
		scan := store.Scan{
			Table:  table,
			Fields: fields,
			From:   int64(span.From.Add(-activity.MaxSampleValidity)) * sample.Millisecond,
			To:     int64(span.To) * sample.Millisecond,
			Series: collector.SeriesFilter(table),
		}
		err := r.Scan(ctx, fleet.AllAccounts(), scan, func(row *sample.Row) error {
			collector.Add(row)
			if collector.PointCount > maxPoints && len(hours) > 1 {
				return errTooManyPoints
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(hours) == r.batchSize && collector.PointCount < maxPoints/4 {
		r.batchSize = min(2*r.batchSize, maxBatchSize)
	}
	return collector, nil
}
