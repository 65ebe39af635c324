// Package forward sends stored samples on to files and other databases.
//
// A [Forwarder] has one route for each [Target]. The route puts rows in a queue on disk (package spool), so that
// neither the target's outages nor ours lose any, and a goroutine passes them on to the sender for that type of
// target (file.go, influx.go, greptime.go, otlp.go). A failure is retried for ever, unless the target refuses
// the rows themselves.
package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Forwarder sends rows to some targets. Enqueue and Statuses may be called on a nil Forwarder, which has none.
type Forwarder struct {
	routes  []*route
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start opens the targets' queues in dir, and starts to send what is in them.
func Start(
	ctx context.Context, dir string, targets []Target, retentions Retentions, log *slog.Logger,
) (*Forwarder, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	f := &Forwarder{stop: stop}
	for _, target := range targets {
		r, err := openRoute(ctx, dir, target, retentions, log)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("forwarding to %s: %w", target.Name, err), f.Close())
		}
		f.routes = append(f.routes, r)
		f.running.Go(func() { r.run(ctx) })
	}
	return f, nil
}

// Drain waits until the queues are empty, for at most a timeout. It may be called only once.
func (f *Forwarder) Drain(timeout time.Duration) {
	const pollPeriod = 10 * time.Millisecond
	deadline := time.Now().Add(timeout)
	for _, r := range f.routes {
		close(r.draining)
	}
	for _, r := range f.routes {
		for r.status().QueuedRows > 0 && time.Now().Before(deadline) {
			time.Sleep(pollPeriod)
		}
	}
}

// Close stops sending. The rows that are still queued are sent after the next Start.
func (f *Forwarder) Close() error {
	f.stop()
	f.running.Wait()
	var errs []error
	for _, r := range f.routes {
		errs = append(errs, r.sender.close(), r.queue.Close())
	}
	return errors.Join(errs...)
}

// Enqueue returns once the rows are synced to the queue of each target that wants them.
func (f *Forwarder) Enqueue(ctx context.Context, rows []sample.Row) error {
	if f == nil {
		return nil
	}
	for _, r := range f.routes {
		err := r.enqueue(context.WithoutCancel(ctx), rows)
		if sqlitefile.IsFull(err) {
			return store.ErrFull
		}
		if err != nil {
			return fmt.Errorf("queueing for %s: %w", r.Name, err)
		}
	}
	return nil
}

// Status is the state of one target.
type Status struct {
	Name                    string
	QueuedRows, QueuedBytes int64
	// Sent, Refused and Dropped count rows since Start, and Failures counts the tries that had to be repeated.
	Sent, Refused, Dropped, Failures int64
	// Skew is how far our clock is ahead of the target's, or nil if that is not known.
	Skew *time.Duration
}

// Statuses returns the status of each target.
func (f *Forwarder) Statuses() []Status {
	if f == nil {
		return nil
	}
	var statuses []Status
	for _, r := range f.routes {
		statuses = append(statuses, r.status())
	}
	return statuses
}
