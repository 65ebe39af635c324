package clickhouse

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/store"
)

// partition is a partition of one of our tables on some host, or the table itself.
type partition struct {
	table string
	// id is a segment, a generation or a term, depending on the table. For the table itself it is wholeTable.
	id    int64
	bytes int64
	// parts counts ClickHouse's own parts, which are like files.
	parts int64
}

const wholeTable = 0

var sweptTable = regexp.MustCompile(`^(journal|catalog|(raw|hourly)_\d+(_all)?)$`)

// partitionsOn lists our tables on a host, and their partitions.
func (c *cluster) partitionsOn(ctx context.Context, h *host) ([]partition, error) {
	sql := fmt.Sprintf(`SELECT table, partition, toInt64(sum(bytes_on_disk)), toInt64(count())
		FROM system.parts WHERE database = %s AND active GROUP BY table, partition
		UNION ALL SELECT name, '%d', toInt64(0), toInt64(0) FROM system.tables WHERE database = %[1]s`,
		literal(c.database), wholeTable)
	var found []partition
	err := c.queryHost(ctx, h, longQuery(sql), func(rows driver.Rows) error {
		var p partition
		var id string
		if err := rows.Scan(&p.table, &id, &p.bytes, &p.parts); err != nil {
			return err
		}
		if !sweptTable.MatchString(p.table) {
			return nil
		}
		var err error
		p.id, err = strconv.ParseInt(id, 10, 64)
		found = append(found, p)
		return err
	})
	return found, err
}

// liveSet is what the catalog and the snapshots that are being read refer to.
type liveSet struct {
	tables                      map[string]bool
	rawSegments, hourlySegments map[int64]bool
	// Generations of the journal and terms of the catalog are live from these on.
	firstGeneration, firstTerm int64
}

func (s *Store) liveSet() *liveSet {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	live := &liveSet{
		tables:          map[string]bool{journalTable: true, catalogTable: true},
		rawSegments:     map[int64]bool{},
		hourlySegments:  map[int64]bool{},
		firstGeneration: s.generation,
		firstTerm:       s.term,
	}
	for _, t := range s.tables {
		live.add(t.entry, oldestGeneration(t.pending))
	}
	for held := range s.snapshots {
		live.add(held.entry, held.firstGeneration)
	}
	return live
}

func (l *liveSet) add(e entry, firstGeneration int64) {
	l.tables[rawTable(e.ID)] = true
	l.tables[hourlyTable(e.ID)] = true
	l.firstGeneration = min(l.firstGeneration, firstGeneration)
	for _, seg := range e.Segments {
		l.rawSegments[seg.ID] = !seg.Expired
		l.hourlySegments[seg.ID] = true
	}
}

// dropStatement returns the statement that deletes a partition or a table, or "" if none is needed.
func (l *liveSet) dropStatement(p partition) string {
	if p.id == wholeTable {
		if l.tables[strings.TrimSuffix(p.table, distributedSuffix)] {
			return ""
		}
		return "DROP TABLE IF EXISTS " + p.table
	}
	// The partitions of a table that is not live are dropped along with it.
	if !l.tables[p.table] || l.hasPartition(p) {
		return ""
	}
	return fmt.Sprintf("ALTER TABLE %s DROP PARTITION %d", p.table, p.id)
}

func (l *liveSet) hasPartition(p partition) bool {
	switch {
	case p.table == journalTable:
		return p.id >= l.firstGeneration
	case p.table == catalogTable:
		return p.id >= l.firstTerm
	case strings.HasPrefix(p.table, "raw"):
		return l.rawSegments[p.id]
	default:
		return l.hourlySegments[p.id]
	}
}

// sweep saves the catalog, and deletes what nothing refers to.
//
// The partitions are listed before the term is checked, so the list has nothing of a later server's. No id is
// ever used twice, so a deletion that reaches a host late does no harm.
func (s *Store) sweep(ctx context.Context) error {
	listed := map[*host][]partition{}
	for _, h := range s.all {
		partitions, err := s.partitionsOn(ctx, h)
		if err != nil {
			return err
		}
		listed[h] = partitions
	}
	live := s.liveSet()
	if err := s.saveAndCheckTerm(ctx); err != nil {
		return err
	}
	if err := onEach(s.all, func(h *host) error { return s.dropUnused(ctx, h, listed[h], live) }); err != nil {
		return err
	}
	return s.measure(ctx)
}

func (c *cluster) dropUnused(ctx context.Context, h *host, partitions []partition, live *liveSet) error {
	for _, p := range partitions {
		sql := live.dropStatement(p)
		if sql == "" {
			continue
		}
		if err := c.execWithin(ctx, h, longTimeLimit, sql); err != nil {
			return err
		}
	}
	return nil
}

// sizes is what measure found. Its maps are keyed by the name of a table in ClickHouse.
type sizes struct {
	bytes map[string]int64
	parts map[string]int
	// free is the free space of the fullest shard, or store.UnknownBytes.
	free int64
}

// measure updates the sizes that Usage and Tables report.
func (s *Store) measure(ctx context.Context) error {
	live := s.liveSet()
	measured := sizes{
		bytes: map[string]int64{},
		parts: map[string]int{},
		free:  store.UnknownBytes,
	}
	for i, h := range s.writers() {
		partitions, err := s.partitionsOn(ctx, h)
		if err != nil {
			return err
		}
		for _, p := range partitions {
			if live.dropStatement(p) == "" {
				measured.bytes[p.table] += p.bytes
				measured.parts[p.table] += int(p.parts)
			}
		}
		if free, ok := s.freeBytesOn(ctx, h); ok && (i == 0 || free < measured.free) {
			measured.free = free
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.sizes = measured
	return nil
}

// freeBytesOn often fails: ClickHouse 18.16 does not say, and a later one does only if the user has a grant.
func (c *cluster) freeBytesOn(ctx context.Context, h *host) (free int64, ok bool) {
	if !c.isModern {
		return 0, false
	}
	err := c.queryRow(ctx, h, "SELECT toInt64(min(free_space)) FROM system.disks", &free)
	return free, err == nil
}
