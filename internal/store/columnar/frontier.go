package columnar

import (
	"iter"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// frontier knows the latest time that each series of a table has in its files.
//
// Writers do not send in step, so one file's times usually overlap the next file's, even though the two
// seldom share a key. If all rows of a new file are past the frontier, it shares no key for certain, and
// queries can skip the costly search for duplicates.
type frontier struct {
	// latest is keyed by the digest of a series.
	latest map[uint64]int64
	// floor stands in for the series that are not in latest. None of them has a later row.
	floor int64
}

// frontierOf returns a table's frontier, and makes it on first use. The caller holds t.flushing.
func (s *Store) frontierOf(t *table) *frontier {
	if t.frontier != nil {
		return t.frontier
	}
	t.frontier = &frontier{floor: sample.MinTime - 1, latest: map[uint64]int64{}}
	for _, p := range s.rawParts(t) {
		t.frontier.floor = max(t.frontier.floor, p.last)
	}
	return t.frontier
}

// precedes reports whether every one of the series starts after the frontier.
func (f *frontier) precedes(series iter.Seq[part.Extent]) bool {
	for extent := range series {
		if extent.First <= f.floor {
			return false
		}
		if latest, ok := f.latest[extent.Digest]; ok && extent.First <= latest {
			return false
		}
	}
	return true
}

// advance moves the frontier past the series of a flush.
func (f *frontier) advance(series iter.Seq[part.Extent]) {
	active := 0
	for extent := range series {
		f.latest[extent.Digest] = max(f.latest[extent.Digest], extent.Last)
		active++
	}
	// Once most of the known series have ended, all are folded into the floor to free their memory.
	const alwaysKept, keptPerActive = 1000, 16
	if len(f.latest) > alwaysKept+keptPerActive*active {
		for _, last := range f.latest {
			f.floor = max(f.floor, last)
		}
		f.latest = map[uint64]int64{}
	}
}
