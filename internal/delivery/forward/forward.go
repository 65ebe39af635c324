package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gputally/gputally/internal/delivery/spool"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Forwarder serves some targets. A nil one has none.
type Forwarder struct {
	routes  []*route
	stop    context.CancelFunc
	running sync.WaitGroup
}

type route struct {
	Target
	sender sender
	queue  *spool.Spool
	wake   chan struct{}
	hurry  chan struct{} // closed when rows must no longer linger
	log    *slog.Logger

	sent, refused, dropped, failures atomic.Int64
	// When each kind of trouble was last logged, in Unix seconds.
	saidFull, saidRefused, saidSkewed atomic.Int64
}

// Start opens the targets' queues in dir, and sends what is in them.
func Start(ctx context.Context, dir string, targets []Target, retentions Retentions, log *slog.Logger) (*Forwarder, error) {
	f := new(Forwarder)
	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, target := range targets {
		target.skew = new(atomic.Pointer[time.Duration])
		r := &route{Target: target, wake: make(chan struct{}, 1), hurry: make(chan struct{}), log: log.With("target", target.Name)}
		err := os.MkdirAll(dir, 0o700)
		if err == nil {
			r.sender, err = target.sender(retentions)
		}
		if err == nil {
			r.queue, err = spool.Open(ctx, filepath.Join(dir, target.Name+".db"), target.queueBytes())
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("forwarding to %s: %w", target.Name, err), f.Close())
		}
		f.routes = append(f.routes, r)
		f.running.Go(func() { r.run(ctx) })
	}
	return f, nil
}

// Drain waits until the queues are empty, or for a time. It may be called once.
func (f *Forwarder) Drain(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for _, r := range f.routes {
		close(r.hurry)
	}
	for _, r := range f.routes {
		for rows, _ := r.queue.Size(); rows > 0 && time.Now().Before(deadline); rows, _ = r.queue.Size() {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// Close stops sending. What is queued is sent after the next Start.
func (f *Forwarder) Close() error {
	f.stop()
	f.running.Wait()
	var errs []error
	for _, r := range f.routes {
		errs = append(errs, r.sender.close(), r.queue.Close())
	}
	return errors.Join(errs...)
}

// Enqueue returns once the rows are safe in the queue of each target that wants them.
func (f *Forwarder) Enqueue(ctx context.Context, rows []sample.Row) error {
	if f == nil {
		return nil
	}
	for _, r := range f.routes {
		if err := r.enqueue(context.WithoutCancel(ctx), rows); sqlitefile.IsFull(err) {
			return store.ErrFull
		} else if err != nil {
			return fmt.Errorf("queueing for %s: %w", r.Name, err)
		}
	}
	return nil
}

func (r *route) enqueue(ctx context.Context, rows []sample.Row) error {
	var packer sample.Packer
	for i, wanted := 0, false; i < len(rows); i++ {
		if i == 0 || rows[i].Table != rows[i-1].Table {
			wanted = r.wants(rows[i].Table)
		}
		if wanted {
			packer.Add(&rows[i])
		}
	}
	if packer.Rows == 0 {
		return nil
	}
	dropped, err := r.queue.Put(ctx, &packer)
	if r.dropped.Add(dropped); dropped > 0 && seldom(&r.saidFull) {
		r.log.Warn("the queue is full, so its oldest rows are being dropped", "dropped", r.dropped.Load())
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
	return err
}

// seldom is true once a minute.
func seldom(last *atomic.Int64) bool {
	before, now := last.Load(), time.Now().Unix()
	return now-before >= 60 && last.CompareAndSwap(before, now)
}

const (
	// requestWeight makes requests of about a megabyte.
	requestWeight = 3 << 20
	idlePeriod    = 5 * time.Second
)

func (r *route) run(ctx context.Context) {
	var batch sample.Batch
	for ctx.Err() == nil {
		var position int64
		r.insist(ctx, func() (err error) {
			if batch.Reset(); ctx.Err() == nil {
				err = r.sender.prepare(ctx)
			}
			if err == nil {
				position, err = r.queue.Peek(ctx, &batch, requestWeight)
			}
			return err
		})
		if len(batch.Rows) == 0 {
			select {
			case <-r.wake:
			case <-time.After(idlePeriod):
			case <-ctx.Done():
			}
			continue
		}
		if r.deliver(ctx, batch.Rows) {
			r.insist(ctx, func() error { return r.queue.Remove(context.WithoutCancel(ctx), position) })
		}
		if skew := r.skew.Load(); skew != nil && skew.Abs() > MaxSkew && seldom(&r.saidSkewed) {
			r.log.Warn("this clock and the target's differ", "ahead_by", skew.Round(time.Second))
		}
		if batch.Weight < requestWeight {
			r.linger(ctx)
		}
	}
}

func (r *route) linger(ctx context.Context) {
	select {
	case <-time.After(r.Linger):
	case <-r.hurry:
	case <-ctx.Done():
	}
}

// deliver reports whether the target has dealt with all the rows.
func (r *route) deliver(ctx context.Context, rows []sample.Row) bool {
	var refused refusal
	if !r.insist(ctx, func() error {
		if err := r.sender.send(ctx, rows); !errors.As(err, &refused) {
			return err
		}
		return nil
	}) {
		return false
	}
	if refused.retryParts != nil {
		if parts := refused.retryParts(rows); len(parts) > 1 {
			for _, part := range parts {
				if !r.deliver(ctx, part) {
					return false
				}
			}
			return true
		}
	}
	r.sent.Add(int64(len(rows) - refused.rows))
	if r.refused.Add(int64(refused.rows)); refused.error != nil && seldom(&r.saidRefused) {
		r.log.Warn("rows were refused, and are not sent again", "rows", refused.rows, "error", refused.error)
	}
	return true
}

// insist tries until work succeeds or ctx ends, and reports which.
func (r *route) insist(ctx context.Context, work func() error) bool {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: 15 * time.Second}
	failed := false
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, work() },
		backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
			if r.failures.Add(1); !failed {
				r.log.Warn("forwarding failed; it is tried again until it works", "error", err)
			}
			failed = true
		}))
	if failed && err == nil {
		r.log.Info("forwarding works again")
	}
	return err == nil
}

// Status is how one target fares. Counts are since the start.
type Status struct {
	Name                             string
	QueuedRows, QueuedBytes          int64
	Sent, Refused, Dropped, Failures int64
	Skew                             *time.Duration
}

// Statuses reports on each target.
func (f *Forwarder) Statuses() (statuses []Status) {
	if f == nil {
		return nil
	}
	for _, r := range f.routes {
		rows, bytes := r.queue.Size()
		statuses = append(statuses, Status{r.Name, rows, bytes, r.sent.Load(), r.refused.Load(), r.dropped.Load(), r.failures.Load(), r.skew.Load()})
	}
	return statuses
}
