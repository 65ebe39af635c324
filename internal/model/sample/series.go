package sample

import (
	"fmt"
	"hash/fnv"
	"hash/maphash"
	"time"
)

// seriesCounter keeps digests of the series that were written to in this hour and the last, so
// that a flood of new series cannot lock the usual ones out. Each family of tables is counted on
// its own, and so is its backfill.
type seriesCounter struct {
	present, backfill [familyCount]seriesSet
	hour              time.Time
	// presentFrom is the earliest time of a row that is not backfill.
	presentFrom int64
	seed        maphash.Seed
}

type seriesSet struct{ current, previous map[uint64]struct{} }

func (s *seriesCounter) advance(now time.Time) {
	s.presentFrom = now.UnixNano() - Hour
	hour := now.Truncate(time.Hour)
	if hour.Equal(s.hour) {
		return
	}
	s.hour = hour
	for i := range familyCount {
		s.present[i] = seriesSet{map[uint64]struct{}{}, s.present[i].current}
		s.backfill[i] = seriesSet{map[uint64]struct{}{}, s.backfill[i].current}
	}
}

func (s *seriesCounter) setOf(row *Row, of family) *seriesSet {
	if row.Time < s.presentFrom {
		return &s.backfill[of]
	}
	return &s.present[of]
}

func (s *seriesCounter) count() (count int) {
	for i := range familyCount {
		count += len(s.present[i].current) + len(s.backfill[i].current)
	}
	return count
}

func (s *seriesSet) has(digest uint64) bool {
	_, known := s.current[digest]
	if !known {
		_, known = s.previous[digest]
	}
	return known
}

// SeriesDigest is the same for tidy rows with the same table and tags.
func (r *Row) SeriesDigest(seed maphash.Seed) uint64 {
	const odd = 0x9e3779b97f4a7c15
	digest := maphash.String(seed, r.Table)
	for _, tag := range r.Tags {
		digest = (digest*odd^maphash.String(seed, tag.Key))*odd ^ maphash.String(seed, tag.Value)
	}
	return digest
}

// LineDigest is the same for the same fields in any order. It is stored.
func (r *Row) LineDigest() int64 {
	var sum uint64
	for _, f := range r.Fields {
		h := fnv.New64a()
		_, _ = h.Write(fmt.Appendf(nil, "%s\x00%v", f.Key, f.Any())) // a hash does not fail
		sum += h.Sum64()
	}
	return int64(sum)
}
