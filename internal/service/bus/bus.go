// Package bus broadcasts messages to live readers. A reader that falls behind is
// told how many it missed, and never holds up a writer.
package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Depth is how many messages a reader can be behind.
const Depth = 1024

const (
	maxReaders = 1000
	// maxBytes shortens the ring if its messages are unusually large.
	maxBytes = 64 << 20
)

// Errors of Subscribe and Next.
var (
	ErrCrowded = errors.New("there are too many live readers")
	ErrClosed  = errors.New("the bus is closed")
)

// Bus is safe for concurrent use. The zero Bus is ready.
type Bus struct {
	mutex       sync.Mutex
	ring        [Depth]message
	first, next uint64 // the numbers of the oldest message, and of the one to come
	bytes       int
	readers     []*Reader
	skipped     uint64
	closed      bool
}

type message struct {
	topics []string
	json   []byte
}

// Reader is one subscription.
type Reader struct {
	bus           *Bus
	topics        []string
	next, skipped uint64
	wake          chan struct{}
}

// Subscribe starts with the next message of any of the topics, or of all if none
// is given.
func (b *Bus) Subscribe(topics ...string) (*Reader, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if len(b.readers) >= maxReaders {
		return nil, ErrCrowded
	}
	r := &Reader{bus: b, topics: topics, next: b.next, wake: make(chan struct{}, 1)}
	b.readers = append(b.readers, r)
	return r, nil
}

func (r *Reader) wants(topics []string) bool {
	return len(r.topics) == 0 || slices.ContainsFunc(topics, func(topic string) bool { return slices.Contains(r.topics, topic) })
}

// Wanted reports whether anyone would get a message, so that it need not be made.
func (b *Bus) Wanted(topics ...string) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return slices.ContainsFunc(b.readers, func(r *Reader) bool { return r.wants(topics) })
}

// Publish sends JSON, which must not change afterwards, under some topics.
func (b *Bus) Publish(json []byte, topics ...string) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for b.next-b.first == Depth || b.bytes > maxBytes {
		b.evict()
	}
	b.ring[b.next%Depth] = message{topics, json}
	b.next, b.bytes = b.next+1, b.bytes+len(json)
	for _, r := range b.readers {
		if r.wants(topics) {
			r.notify()
		}
	}
}

func (b *Bus) evict() {
	oldest := &b.ring[b.first%Depth]
	for _, r := range b.readers {
		if r.next == b.first {
			if r.next++; r.wants(oldest.topics) {
				r.skipped, b.skipped = r.skipped+1, b.skipped+1
			}
		}
	}
	b.first, b.bytes, *oldest = b.first+1, b.bytes-len(oldest.json), message{}
}

func (r *Reader) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Next waits for a message. In place of those that were missed it returns one
// {"kind":"lagged","skipped":N}.
func (r *Reader) Next(ctx context.Context) ([]byte, error) {
	for {
		if json, err := r.poll(); json != nil || err != nil {
			return json, err
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Reader) poll() ([]byte, error) {
	b := r.bus
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.closed {
		return nil, ErrClosed
	}
	if skipped := r.skipped; skipped > 0 {
		r.skipped = 0
		return fmt.Appendf(nil, `{"kind":"lagged","skipped":%d}`, skipped), nil
	}
	for r.next < b.next {
		m := b.ring[r.next%Depth]
		if r.next++; r.wants(m.topics) {
			return m.json, nil
		}
	}
	return nil, nil
}

// Close ends the subscription.
func (r *Reader) Close() {
	b := r.bus
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.readers = slices.DeleteFunc(b.readers, func(other *Reader) bool { return other == r })
	for len(b.readers) == 0 && b.first < b.next {
		b.evict()
	}
}

// Close makes every Next return ErrClosed.
func (b *Bus) Close() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.closed = true
	for _, r := range b.readers {
		r.notify()
	}
}

// Stats returns how many read now, and how many messages readers have missed.
func (b *Bus) Stats() (readers int, skipped uint64) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return len(b.readers), b.skipped
}
