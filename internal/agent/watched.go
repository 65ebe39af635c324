package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Status is how a source fares.
type Status struct {
	Name string
	// Err is why the last read failed, wholly or in part; nil if it worked.
	Err   error
	Tried bool
	// Worked is set once any read has.
	Worked bool
}

// watched reads from a source that may fail, hang or panic, and outlives that.
type watched[T any] struct {
	name string
	read func(context.Context) (T, error)
	log  *slog.Logger
	// quiet is set if it is no news that the source is not there.
	quiet bool

	mutex   sync.Mutex
	status  Status
	running bool
}

func watch[T any](a *Agent, name string, read func(context.Context) (T, error)) *watched[T] {
	return &watched[T]{name: name, read: read, log: a.Log, quiet: a.OnlyWithGPUs}
}

type outcome[T any] struct {
	value T
	err   error
}

// within gives up on a read after a time. One that hangs is left to itself, and
// no other is started until it ends: each would take a thread for good.
func (w *watched[T]) within(ctx context.Context, limit time.Duration) (T, error) {
	var result outcome[T]
	w.mutex.Lock()
	busy, earlier := w.running, w.status.Err
	w.running = true
	w.mutex.Unlock()
	if busy {
		return result.value, earlier
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it has not answered in %v", limit))
	defer cancel()
	done := make(chan outcome[T], 1)
	go func() {
		var result outcome[T]
		defer func() {
			if cause := recover(); cause != nil {
				result.err = fmt.Errorf("it crashed: %v", cause)
			}
			w.mutex.Lock()
			w.running = false
			w.mutex.Unlock()
			done <- result
		}()
		result.value, result.err = w.read(ctx)
	}()
	select {
	case result = <-done:
	case <-ctx.Done():
		result.err = context.Cause(ctx)
	}
	if !errors.Is(result.err, context.Canceled) {
		w.note(result.err)
	}
	return result.value, result.err
}

// note logs a change, so that a source that is not there is mentioned once.
func (w *watched[T]) note(err error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch before := w.status; {
	case err == nil && (before.Err != nil || !before.Tried):
		w.log.Info("reading", "source", w.name)
	case err != nil && !before.Tried && !w.quiet:
		w.log.Info("not reading; it is tried again", "source", w.name, "reason", err)
	case err != nil && before.Err == nil && before.Tried:
		w.log.Warn("a source fails; it is tried again", "source", w.name, "reason", err)
	}
	w.status = Status{w.name, err, true, w.status.Worked || err == nil}
}

func (w *watched[T]) current() Status {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.status
}
