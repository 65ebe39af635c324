package agent

import (
	"sync/atomic"
	"time"
)

// latest holds the most recent value from a source. It is safe for concurrent use, and the zero value is empty.
type latest[T any] struct {
	stored atomic.Pointer[timestamped[T]]
}

type timestamped[T any] struct {
	value T
	at    time.Time
}

func (l *latest[T]) store(value T, at time.Time) {
	l.stored.Store(&timestamped[T]{value: value, at: at})
}

// load returns the value if it is less than three of its source's periods old. After that the value is unknown,
// and load returns the zero value.
func (l *latest[T]) load(period time.Duration) T {
	const freshPeriods = 3
	if stored := l.stored.Load(); stored != nil && time.Since(stored.at) < freshPeriods*period {
		return stored.value
	}
	var unknown T
	return unknown
}
