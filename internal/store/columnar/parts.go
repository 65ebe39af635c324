package columnar

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// stored is a part of a table: a file of raw rows, its roll-up, or both. One with
// both is settled: no other settled part has rows in its hours.
type stored struct {
	id, table, position           int64
	rows, first, last             int64
	heldUntil                     int64
	rawBytes, hourlyBytes         int64
	rawIntegrity, hourlyIntegrity integrity

	// written is when its last rows came, if that was since the store opened.
	written int64
	// fresh is set if it is known to have no key of an earlier part.
	fresh bool
	// contents are kept for a while after a scan has needed them.
	contents   *part.Contents
	lastListed int64
	// scratch, if it is set, is the path of a file that is there for one query.
	scratch string
	// readers counts the queries that keep the files of an obsolete part there.
	readers  int
	obsolete bool
}

func (p *stored) hasRaw() bool    { return p.rawBytes > 0 }
func (p *stored) isSettled() bool { return p.hasRaw() && p.hourlyBytes > 0 }

// Paths are relative to the store, whose own may hold what DuckDB takes for wildcards.
func (p *stored) rawPath() string {
	return cmp.Or(p.scratch, fmt.Sprintf("%s/%d/%d.parquet", tablesDir, p.table, p.id))
}

func (p *stored) hourlyPath() string {
	return fmt.Sprintf("%s/%d/%d.hourly.parquet", tablesDir, p.table, p.id)
}

func (p *stored) files() (files []file) {
	if p.hasRaw() {
		files = append(files, p.rawFile())
	}
	if p.hourlyBytes > 0 {
		files = append(files, p.hourlyFile())
	}
	return files
}

// span is a range of times, with both ends in it.
type span struct{ first, last int64 }

func (a span) overlaps(b span) bool { return a.first <= b.last && b.first <= a.last }

// span is that of the part's rows, widened to whole units.
func (p *stored) span(unit int64) span {
	return span{sample.Floor(p.first, unit), sample.Floor(p.last, unit) + unit - 1}
}

// cluster groups parts whose spans, in whole units, overlap. Each group keeps the
// order that parts had.
func cluster(parts []*stored, unit int64) (groups [][]*stored) {
	order := make([]int, len(parts))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(parts[i].first, parts[j].first) })
	for len(order) > 0 {
		n, end := 1, parts[order[0]].span(unit).last
		for ; n < len(order) && parts[order[n]].span(unit).first <= end; n++ {
			end = max(end, parts[order[n]].span(unit).last)
		}
		var group []*stored
		for _, i := range slices.Sorted(slices.Values(order[:n])) {
			group = append(group, parts[i])
		}
		groups, order = append(groups, group), order[n:]
	}
	return groups
}

func those(parts []*stored, wanted func(*stored) bool) []*stored {
	return slices.DeleteFunc(slices.Clone(parts), func(p *stored) bool { return !wanted(p) })
}

func (s *Store) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

// newPart names a part that is yet to be written.
func (s *Store) newPart(t *table, position int64) (*stored, error) {
	s.mutex.Lock()
	p := &stored{id: s.nextID(), table: t.id, position: position}
	s.mutex.Unlock()
	return p, os.MkdirAll(filepath.Dir(s.path(p.rawPath())), 0o700)
}

// replace puts parts that were just written in the place of older ones and of the
// first records of the journal, all at once.
func (s *Store) replace(ctx context.Context, t *table, added, removed []*stored, records []record) error {
	var paths []string
	for _, p := range added {
		for _, f := range p.files() {
			path := s.path(f.name())
			paths = append(paths, path)
			if err := f.integrity().begin(path); err != nil {
				s.discard(added)
				return err
			}
		}
	}
	if len(paths) > 0 {
		if err := syncPaths(append(paths, filepath.Dir(paths[0]), s.path(tablesDir))...); err != nil {
			s.discard(added)
			return err
		}
	}
	// If this fails the files stay: a failed sync may yet have put the commit on disk.
	err := s.db.Update(context.WithoutCancel(ctx), func(tx *sql.Tx) error { return list(context.WithoutCancel(ctx), tx, added, removed, records) })
	if err != nil {
		if sqlitefile.IsFull(err) {
			s.discard(added)
		}
		return err
	}
	s.mutex.Lock()
	t.parts = append(those(t.parts, func(p *stored) bool { return !slices.Contains(removed, p) }), added...)
	slices.SortStableFunc(t.parts, func(a, b *stored) int { return cmp.Compare(a.position, b.position) })
	s.forgetRecords(t, len(records))
	s.mutex.Unlock()
	s.discard(removed)
	return nil
}

func list(ctx context.Context, tx *sql.Tx, added, removed []*stored, records []record) error {
	for _, p := range added {
		if _, err := tx.ExecContext(ctx, `INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			p.id, p.table, p.position, p.rows, p.first, p.last, p.heldUntil, p.rawBytes, p.hourlyBytes, p.rawIntegrity.checksum, p.hourlyIntegrity.checksum); err != nil {
			return err
		}
	}
	var ids []int64
	for _, p := range removed {
		ids = append(ids, p.id)
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM parts WHERE id IN (SELECT value FROM json_each(?))`, asJSON(ids)); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM journal WHERE position IN (SELECT value FROM json_each(?))`, positions(records))
	return err
}

func (s *Store) forgetRecords(t *table, count int) {
	for _, r := range t.records[:count] {
		t.weight, s.journal = t.weight-int64(r.weight), s.journal-int64(r.weight)
	}
	t.records = slices.Clone(t.records[count:])
}

// discard deletes the files of parts, once no query reads them.
func (s *Store) discard(parts []*stored) {
	s.deleteUnused(parts, func(p *stored) { p.obsolete = true })
}

// release ends a query's use of parts.
func (s *Store) release(parts []*stored) {
	s.deleteUnused(parts, func(p *stored) { p.readers-- })
}

func (s *Store) deleteUnused(parts []*stored, change func(*stored)) {
	var unused []file
	s.mutex.Lock()
	for _, p := range parts {
		if change(p); p.obsolete && p.readers == 0 {
			unused = append(unused, p.files()...)
		}
	}
	s.mutex.Unlock()
	for _, f := range unused {
		if err := os.Remove(s.path(f.name())); err != nil && !errors.Is(err, os.ErrNotExist) {
			s.Log.Warn("a file that is no longer needed stays until the next start", "error", err)
		}
	}
}

func syncPaths(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
