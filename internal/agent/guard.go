package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Status is the state of one source.
type Status struct {
	Name string
	// Err is why the last read failed, wholly or in part. It is nil if the read worked.
	Err error
	// Tried is set once a read has ended, and Worked once one has succeeded.
	Tried, Worked bool
}

// guard protects the agent from a source that fails, hangs or panics, and keeps the source's Status.
type guard[T any] struct {
	name       string
	readSource func(context.Context) (T, error)
	log        *slog.Logger
	// isQuiet keeps the failure of the first read out of the log, for nodes that may not have the source.
	isQuiet bool

	mutex     sync.Mutex
	status    Status
	isReading bool
}

func newGuard[T any](a *Agent, name string, read func(context.Context) (T, error)) *guard[T] {
	return &guard[T]{name: name, readSource: read, log: a.Log, isQuiet: a.OnlyWithGPUs}
}

type readResult[T any] struct {
	value T
	err   error
}

// read reads the source, and gives up after a timeout. A read that hangs is left running, and no other is started
// until it ends, because each would hold a thread for good. Until then, read returns the last error.
func (g *guard[T]) read(ctx context.Context, timeout time.Duration) (T, error) {
	var result readResult[T]
	if !g.beginRead() {
		return result.value, g.currentStatus().Err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it has not answered in %v", timeout))
	defer cancel()
	done := make(chan readResult[T], 1)
	go func() {
		value, err := g.readRecovering(ctx)
		g.endRead()
		done <- readResult[T]{value: value, err: err}
	}()
	select {
	case result = <-done:
	case <-ctx.Done():
		result.err = context.Cause(ctx)
	}
	if !errors.Is(result.err, context.Canceled) {
		g.recordOutcome(result.err)
	}
	return result.value, result.err
}

// beginRead returns false if an earlier read is still running.
func (g *guard[T]) beginRead() bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.isReading {
		return false
	}
	g.isReading = true
	return true
}

func (g *guard[T]) endRead() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.isReading = false
}

// readRecovering reads the source, and turns a panic into an error.
func (g *guard[T]) readRecovering(ctx context.Context) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it crashed: %v", cause)
		}
	}()
	return g.readSource(ctx)
}

// recordOutcome updates the status. It logs only changes, so that a source which is absent is mentioned once.
func (g *guard[T]) recordOutcome(err error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	wasWorking := g.status.Tried && g.status.Err == nil
	switch {
	case err == nil && !wasWorking:
		g.log.Info("reading", "source", g.name)
	case err != nil && wasWorking:
		g.log.Warn("a source fails; it is tried again", "source", g.name, "reason", err)
	case err != nil && !g.status.Tried && !g.isQuiet:
		g.log.Info("not reading; it is tried again", "source", g.name, "reason", err)
	}
	g.status = Status{
		Name:   g.name,
		Err:    err,
		Tried:  true,
		Worked: g.status.Worked || err == nil,
	}
}

func (g *guard[T]) currentStatus() Status {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.status
}
