package columnar

import (
	"iter"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// frontier knows how far each series of a table has got in its files. Writers take turns, so
// one file's times overlap the next's, yet they seldom share a key. Queries need not look for
// repeats in a file whose rows are all past the frontier.
type frontier struct {
	// floor is the latest time of any series that is not in latest.
	floor  int64
	latest map[uint64]int64
}

func newFrontier(parts []*stored) *frontier {
	f := &frontier{floor: sample.MinTime - 1, latest: map[uint64]int64{}}
	for _, p := range parts {
		f.floor = max(f.floor, p.last)
	}
	return f
}

func (f *frontier) isBehind(series iter.Seq[part.Extent]) bool {
	for s := range series {
		if latest, known := f.latest[s.Digest]; s.First <= f.floor || known && s.First <= latest {
			return false
		}
	}
	return true
}

// advance forgets the series once most of them have ended.
func (f *frontier) advance(series iter.Seq[part.Extent]) {
	const few = 1000
	count := 0
	for s := range series {
		f.latest[s.Digest], count = max(f.latest[s.Digest], s.Last), count+1
	}
	if len(f.latest) > few+16*count {
		for _, last := range f.latest {
			f.floor = max(f.floor, last)
		}
		f.latest = map[uint64]int64{}
	}
}
