// Package bus broadcasts messages to live readers, such as an open dashboard.
//
// All readers share one ring of recent messages, and each has its own position in it. A reader
// that falls behind never holds up a writer: it is told how many messages it missed.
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
	ErrTooManyReaders = errors.New("there are too many live readers")
	ErrClosed         = errors.New("the bus is closed")
)

// Bus passes messages to its readers. It is safe for concurrent use, and the zero Bus is ready.
type Bus struct {
	mutex sync.Mutex
	// Messages are numbered from 0, and message n is at ring[n%Depth].
	ring    [Depth]message
	first   uint64 // the number of the oldest message in the ring
	next    uint64 // the number that the next message will get
	bytes   int    // the size of the messages in the ring
	readers []*Reader
	skipped uint64 // messages missed, summed over all readers
	closed  bool
}

type message struct {
	topics []string
	json   []byte
}

// Reader is one subscription.
type Reader struct {
	bus     *Bus
	topics  []string
	next    uint64 // the number of the next message to look at
	skipped uint64 // messages missed that the reader has not been told of
	wake    chan struct{}
}

// Subscribe returns a reader of future messages that have any of the topics. With no topics, it
// reads all messages.
func (b *Bus) Subscribe(topics ...string) (*Reader, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if len(b.readers) >= maxReaders {
		return nil, ErrTooManyReaders
	}
	r := &Reader{bus: b, topics: topics, next: b.next, wake: make(chan struct{}, 1)}
	b.readers = append(b.readers, r)
	return r, nil
}

func (r *Reader) wants(topics []string) bool {
	if len(r.topics) == 0 {
		return true
	}
	return slices.ContainsFunc(topics, func(topic string) bool { return slices.Contains(r.topics, topic) })
}

// Wanted reports whether any reader would get a message with these topics. If none would, the
// caller can skip encoding it.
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
		b.evictOldest()
	}
	b.ring[b.next%Depth] = message{topics, json}
	b.next++
	b.bytes += len(json)
	for _, r := range b.readers {
		if r.wants(topics) {
			r.notify()
		}
	}
}

// evictOldest drops the oldest message, and moves on the readers that had not read it yet.
func (b *Bus) evictOldest() {
	oldest := &b.ring[b.first%Depth]
	for _, r := range b.readers {
		if r.next != b.first {
			continue
		}
		r.next++
		if r.wants(oldest.topics) {
			r.skipped++
			b.skipped++
		}
	}
	b.first++
	b.bytes -= len(oldest.json)
	*oldest = message{}
}

func (r *Reader) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Next waits for a message. If the reader has missed messages, Next first returns
// {"kind":"lagged","skipped":N}.
func (r *Reader) Next(ctx context.Context) ([]byte, error) {
	for {
		json, err := r.poll()
		if json != nil || err != nil {
			return json, err
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// poll returns the next message, or nil if there is none yet.
func (r *Reader) poll() ([]byte, error) {
	b := r.bus
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.closed {
		return nil, ErrClosed
	}
	if r.skipped > 0 {
		notice := fmt.Appendf(nil, `{"kind":"lagged","skipped":%d}`, r.skipped)
		r.skipped = 0
		return notice, nil
	}
	for r.next < b.next {
		m := b.ring[r.next%Depth]
		r.next++
		if r.wants(m.topics) {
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
	// Once the last reader has left, nobody can read the ring, so its memory is freed.
	for len(b.readers) == 0 && b.first < b.next {
		b.evictOldest()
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

// Stats returns the number of readers, and how many messages readers have ever missed.
func (b *Bus) Stats() (readers int, skipped uint64) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return len(b.readers), b.skipped
}
