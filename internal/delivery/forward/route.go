package forward

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/delivery/retry"
	"github.com/gputally/gputally/internal/delivery/spool"
	"github.com/gputally/gputally/internal/model/sample"
)

// route is the queue and the sender of one target.
type route struct {
	Target
	sender sender
	queue  *spool.Spool
	log    *slog.Logger
	// wake tells an idle route that it has rows.
	wake chan struct{}
	// draining is closed when the route must stop pausing between requests.
	draining chan struct{}

	sent, refused, dropped, failures atomic.Int64
	skew                             clockSkew

	fullWarnings, refusalWarnings, skewWarnings oncePerMinute
}

func openRoute(
	ctx context.Context, dir string, target Target, retentions Retentions, log *slog.Logger,
) (*route, error) {
	const defaultQueueBytes = 1 << 30
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	r := &route{
		Target:   target,
		log:      log.With("target", target.Name),
		wake:     make(chan struct{}, 1),
		draining: make(chan struct{}),
	}
	var err error
	r.sender, err = newSender(target, retentions, &r.skew)
	if err != nil {
		return nil, err
	}
	r.queue, err = spool.Open(ctx, filepath.Join(dir, target.Name+".db"), cmp.Or(target.QueueBytes, defaultQueueBytes))
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *route) status() Status {
	rows, bytes := r.queue.Size()
	return Status{
		Name:        r.Name,
		QueuedRows:  rows,
		QueuedBytes: bytes,
		Sent:        r.sent.Load(),
		Refused:     r.refused.Load(),
		Dropped:     r.dropped.Load(),
		Failures:    r.failures.Load(),
		Skew:        r.skew.Load(),
	}
}

func (r *route) enqueue(ctx context.Context, rows []sample.Row) error {
	var packer sample.Packer
	isWanted := false
	for i := range rows {
		// Matching patterns is slow, and the rows of one table usually come together.
		if i == 0 || rows[i].Table != rows[i-1].Table {
			isWanted = r.wants(rows[i].Table)
		}
		if isWanted {
			packer.Add(&rows[i])
		}
	}
	if packer.Rows == 0 {
		return nil
	}
	dropped, err := r.queue.Put(ctx, &packer)
	if err != nil {
		return err
	}
	totalDropped := r.dropped.Add(dropped)
	if dropped > 0 && r.fullWarnings.allow() {
		r.log.Warn("the queue is full, so its oldest rows are being dropped", "dropped", totalDropped)
	}
	select {
	case r.wake <- struct{}{}:
	default: // The route has been woken already.
	}
	return nil
}

const (
	// requestWeight is the weight of a batch that makes a request of about a megabyte.
	requestWeight = 3 << 20
	// idlePeriod is how often a sender is prepared while there are no rows.
	idlePeriod = 5 * time.Second
)

// run sends the queue's rows until ctx ends.
func (r *route) run(ctx context.Context) {
	var batch sample.Batch
	for ctx.Err() == nil {
		var position int64
		r.retry(ctx, func() (err error) {
			position, err = r.nextBatch(ctx, &batch)
			return err
		})
		if len(batch.Rows) == 0 {
			pause(ctx, idlePeriod, r.wake)
			continue
		}
		if r.deliver(ctx, batch.Rows) {
			// The rows are removed even during a shutdown, so that they are not sent twice.
			r.retry(ctx, func() error { return r.queue.Remove(context.WithoutCancel(ctx), position) })
		}
		r.warnOfSkew()
		if batch.MemorySize < requestWeight {
			pause(ctx, r.Linger, r.draining)
		}
	}
}

// nextBatch prepares the sender, and fills batch with the oldest rows. It returns their position in the queue.
func (r *route) nextBatch(ctx context.Context, batch *sample.Batch) (int64, error) {
	batch.Reset()
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if err := r.sender.prepare(ctx); err != nil {
		return 0, err
	}
	return r.queue.Peek(ctx, batch, requestWeight)
}

// pause waits for a time, unless interrupt is signalled or ctx ends first.
func pause(ctx context.Context, length time.Duration, interrupt <-chan struct{}) {
	select {
	case <-time.After(length):
	case <-interrupt:
	case <-ctx.Done():
	}
}

func (r *route) warnOfSkew() {
	skew := r.skew.Load()
	if skew != nil && skew.Abs() > MaxSkew && r.skewWarnings.allow() {
		r.log.Warn("this clock and the target's differ", "ahead_by", skew.Round(time.Second))
	}
}

// deliver sends rows until the target has either accepted or refused each one. It returns false if ctx ends first.
func (r *route) deliver(ctx context.Context, rows []sample.Row) bool {
	var refused refusal
	isAnswered := r.retry(ctx, func() error {
		err := r.sender.send(ctx, rows)
		if errors.As(err, &refused) {
			return nil
		}
		return err
	})
	if !isAnswered {
		return false
	}
	if refused.split != nil {
		if parts := refused.split(rows); len(parts) > 1 {
			return r.deliverEach(ctx, parts)
		}
	}
	r.sent.Add(int64(len(rows) - refused.rows))
	r.refused.Add(int64(refused.rows))
	if refused.cause != nil && r.refusalWarnings.allow() {
		r.log.Warn("rows were refused, and are not sent again", "rows", refused.rows, "error", refused.cause)
	}
	return true
}

func (r *route) deliverEach(ctx context.Context, parts [][]sample.Row) bool {
	for _, part := range parts {
		if !r.deliver(ctx, part) {
			return false
		}
	}
	return true
}

// retry calls work until it succeeds or ctx ends, and reports whether it succeeded. It counts every failure, and logs
// the first one and the recovery.
func (r *route) retry(ctx context.Context, work func() error) bool {
	hasFailed := false
	succeeded := retry.UntilSuccess(ctx, work, func(err error) {
		r.failures.Add(1)
		if !hasFailed {
			r.log.Warn("forwarding failed; it is tried again until it works", "error", err)
		}
		hasFailed = true
	})
	if hasFailed && succeeded {
		r.log.Info("forwarding works again")
	}
	return succeeded
}

// oncePerMinute limits how often a warning is logged. It is safe for concurrent use.
type oncePerMinute struct {
	lastAllowed atomic.Int64 // in Unix seconds
}

func (o *oncePerMinute) allow() bool {
	last := o.lastAllowed.Load()
	now := time.Now().Unix()
	return now-last >= 60 && o.lastAllowed.CompareAndSwap(last, now)
}
