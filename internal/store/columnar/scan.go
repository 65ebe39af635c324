package columnar

import (
	"context"
	"database/sql"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// Scan implements store.Samples. It reads files and the journal itself: it needs no
// merging, and must not wait for users' queries.
func (s *Store) Scan(ctx context.Context, scope fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	definition, parts, journal, err := s.holdFor(ctx, scan)
	defer s.release(parts)
	if err == nil {
		err = s.verify(ctx, filesOf(parts, (*stored).rawFile))
	}
	if err != nil {
		return err
	}
	columns := slices.DeleteFunc(slices.Clone(definition.Columns), func(c sample.Column) bool { return !c.Tag && !slices.Contains(scan.Fields, c.Name) })
	row := sample.Row{Table: scan.Table}
	for _, p := range parts {
		rows, err := s.rowsOf(ctx, p, part.NewShape(definition.TimeColumn, columns), scan.Series)
		if err == nil {
			err = rows.Between(scan.From, scan.To)(func(run part.Run) error { return scanRun(run, scan, &row, visit) })
		}
		if err != nil {
			return err
		}
	}
	for _, compressed := range journal {
		packed, err := s2.Decode(nil, compressed)
		for rest := sample.Unpack(string(packed)); err == nil && rest.More(); {
			if err = rest.Next(&row); err == nil && row.Time >= scan.From && row.Time < scan.To && (scan.Series == nil || scan.Series(row.Tags)) {
				err = visit(&row)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rowsOf leaves out much that is not wanted. A large fleet is read a few nodes at a time, so
// without that the work would grow with the square of its size.
func (s *Store) rowsOf(ctx context.Context, p *stored, shape *part.Shape, wanted func([]sample.Tag) bool) (_ part.Rows, err error) {
	path := s.path(p.rawPath())
	if wanted == nil {
		return part.Merge(ctx, shape, path), nil
	}
	s.mutex.Lock()
	contents := p.contents
	s.mutex.Unlock()
	if contents == nil {
		if contents, err = part.ListContents(ctx, path, shape); err != nil {
			return nil, err
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p.contents, p.lastListed = contents, s.Now().UnixNano()
	return contents.Read(ctx, path, shape, wanted), nil
}

func (s *Store) forgetContents() {
	const unused = 30_000 * sample.Millisecond
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, t := range s.tables {
		for _, p := range t.parts {
			if p.contents != nil && s.Now().UnixNano()-p.lastListed > unused {
				p.contents = nil
			}
		}
	}
}

func scanRun(run part.Run, scan store.Scan, row *sample.Row, visit func(*sample.Row) error) error {
	if row.Tags = run.Tags(row.Tags[:0]); scan.Series != nil && !scan.Series(row.Tags) {
		return nil
	}
	for i, time := range run.Times() {
		row.Time, row.Fields = time, row.Fields[:0]
		for place := range run.Columns {
			if c := &run.Columns[place]; !c.Tag {
				if value := run.Value(place, i); value.Kind != sample.Null {
					row.Fields = append(row.Fields, sample.Field{Key: c.Name, Value: value})
				}
			}
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

// holdFor returns what may have a scan's rows, oldest first. The parts must be released.
func (s *Store) holdFor(ctx context.Context, scan store.Scan) (definition sample.Table, parts []*stored, journal [][]byte, _ error) {
	s.mutex.Lock()
	t := s.tables[scan.Table]
	s.mutex.Unlock()
	if t == nil {
		return definition, nil, nil, nil
	}
	t.flushing.Lock()
	defer t.flushing.Unlock()
	s.mutex.Lock()
	definition, _ = s.schema.Table(t.name)
	parts = those(t.parts, func(p *stored) bool { return p.hasRaw() && p.first < scan.To && p.last >= scan.From })
	for _, p := range parts {
		p.readers++
	}
	records := slices.DeleteFunc(slices.Clone(t.records), func(r record) bool { return r.earliest >= scan.To })
	s.mutex.Unlock()
	err := s.db.Each(ctx, func(rows *sql.Rows) error {
		journal = append(journal, nil)
		return rows.Scan(&journal[len(journal)-1])
	}, `SELECT packed FROM journal WHERE position IN (SELECT value FROM json_each(?)) ORDER BY position`, positions(records))
	return definition, parts, journal, err
}

// BeforeDeleting implements store.Samples.
func (s *Store) BeforeDeleting(hook store.DeletionHook) { s.hook.Store(&hook) }

// announceDeletion must be called after the parts are chosen, and with t.flushing free.
func (s *Store) announceDeletion(ctx context.Context, t *table, from, to int64) error {
	if hook := s.hook.Load(); hook != nil {
		return (*hook)(ctx, t.name, from, to)
	}
	return nil
}
