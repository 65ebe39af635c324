package sample

import (
	"fmt"
	"hash/fnv"
	"hash/maphash"
	"time"
)

// seriesCounter counts the series that are written to in each hour, for Limits.Series. Each family of tables is
// counted separately, and so is its backfill, which is the rows that are more than an hour old when they arrive.
type seriesCounter struct {
	live, backfill [familyCount]seriesSet
	hour           time.Time
	// liveFrom is the earliest time of a row that is not backfill.
	liveFrom int64
	seed     maphash.Seed
}

// seriesSet has digests of series. Those of the last hour are accepted even over the limit, so that a flood of new
// series cannot lock out the usual ones.
type seriesSet struct{ thisHour, lastHour map[uint64]struct{} }

// advance must be called with the current time before the other methods.
func (c *seriesCounter) advance(now time.Time) {
	c.liveFrom = now.UnixNano() - Hour
	hour := now.Truncate(time.Hour)
	if hour.Equal(c.hour) {
		return
	}
	c.hour = hour
	for family := range familyCount {
		c.live[family].startHour()
		c.backfill[family].startHour()
	}
}

// setFor returns the set that a row counts towards.
func (c *seriesCounter) setFor(row *Row, family tableFamily) *seriesSet {
	if row.Time < c.liveFrom {
		return &c.backfill[family]
	}
	return &c.live[family]
}

func (c *seriesCounter) count() int {
	total := 0
	for family := range familyCount {
		total += len(c.live[family].thisHour) + len(c.backfill[family].thisHour)
	}
	return total
}

func (s *seriesSet) startHour() {
	s.lastHour = s.thisHour
	s.thisHour = map[uint64]struct{}{}
}

func (s *seriesSet) has(digest uint64) bool {
	if _, ok := s.thisHour[digest]; ok {
		return true
	}
	_, ok := s.lastHour[digest]
	return ok
}

// SeriesDigest returns a hash of the row's table and tags. It is the same for all the tidy rows of a series.
func (r *Row) SeriesDigest(seed maphash.Seed) uint64 {
	// Multiplying by a large odd number between the strings makes their order matter.
	const multiplier = 0x9e3779b97f4a7c15
	digest := maphash.String(seed, r.Table)
	for _, tag := range r.Tags {
		digest = (digest * multiplier) ^ maphash.String(seed, tag.Key)
		digest = (digest * multiplier) ^ maphash.String(seed, tag.Value)
	}
	return digest
}

// LineDigest returns a hash of the row's fields, which does not depend on their order. It is stored in LineColumn,
// so never change it.
func (r *Row) LineDigest() int64 {
	var sum uint64
	for _, field := range r.Fields {
		hash := fnv.New64a()
		_, _ = hash.Write(fmt.Appendf(nil, "%s\x00%v", field.Key, field.Any())) // writing to a hash never fails
		sum += hash.Sum64()
	}
	return int64(sum)
}
