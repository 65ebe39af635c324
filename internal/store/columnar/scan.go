package columnar

import (
	"context"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// Scan implements store.Samples. It reads the files and the journal itself, without DuckDB, because it
// need not merge duplicates and must not wait behind users' queries.
func (s *Store) Scan(ctx context.Context, scope fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	t := s.storedTable(scan.Table)
	if t == nil {
		return nil
	}
	sources, err := s.sourcesFor(ctx, t, scan)
	defer s.release(sources.parts)
	if err != nil {
		return err
	}
	if err := s.verify(ctx, rawFiles(sources.parts)); err != nil {
		return err
	}

	columns := filter(sources.definition.Columns, func(column sample.Column) bool {
		return column.Tag || slices.Contains(scan.Fields, column.Name)
	})
	shape := part.NewShape(sources.definition.TimeColumn, columns)
	scanner := rowScanner{
		Scan:  scan,
		visit: visit,
		row:   sample.Row{Table: scan.Table},
	}
	for _, p := range sources.parts {
		rows, err := s.rowsOf(ctx, p, shape, scan.Series)
		if err != nil {
			return err
		}
		if err := rows.Between(scan.From, scan.To)(scanner.scanRun); err != nil {
			return err
		}
	}
	for _, compressed := range sources.journal {
		if err := scanner.scanRecord(compressed); err != nil {
			return err
		}
	}
	return nil
}

// scanSources is all that may hold the rows of a scan, oldest first.
type scanSources struct {
	definition sample.Table
	parts      []*storedPart
	// journal has the compressed content of journal records.
	journal [][]byte
}

// sourcesFor retains the parts that it returns, even if it returns an error too.
func (s *Store) sourcesFor(ctx context.Context, t *table, scan store.Scan) (scanSources, error) {
	var sources scanSources
	t.flushing.Lock()
	defer t.flushing.Unlock()

	s.mutex.Lock()
	sources.definition, _ = s.schema.Table(t.name)
	sources.parts = filter(t.parts, func(p *storedPart) bool {
		return p.hasRaw() && p.first < scan.To && p.last >= scan.From
	})
	retain(sources.parts)
	records := filter(t.records, func(r record) bool { return r.earliest < scan.To })
	s.mutex.Unlock()

	err := s.readRecords(ctx, records, func(_ int64, compressed []byte) error {
		sources.journal = append(sources.journal, slices.Clone(compressed))
		return nil
	})
	return sources, err
}

// rowsOf reads a part, skipping the row groups that have no wanted series. A large fleet is scanned a few
// nodes at a time, so without that the work would grow with the square of its size.
func (s *Store) rowsOf(
	ctx context.Context, p *storedPart, shape *part.Shape, wanted func([]sample.Tag) bool,
) (part.Rows, error) {
	path := s.path(p.rawPath())
	if wanted == nil {
		return part.Merge(ctx, shape, path), nil
	}
	s.mutex.Lock()
	index := p.seriesIndex
	s.mutex.Unlock()
	if index == nil {
		var err error
		index, err = part.IndexSeries(ctx, path, shape)
		if err != nil {
			return nil, err
		}
	}
	s.mutex.Lock()
	p.seriesIndex = index
	p.seriesIndexUsed = s.Now().UnixNano()
	s.mutex.Unlock()
	return index.Read(ctx, path, shape, wanted), nil
}

func (s *Store) dropIdleSeriesIndexes() {
	const maxIdle = int64(30 * time.Second)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	now := s.Now().UnixNano()
	for _, t := range s.tables {
		for _, p := range t.parts {
			if now-p.seriesIndexUsed > maxIdle {
				p.seriesIndex = nil
			}
		}
	}
}

// rowScanner visits the rows that a scan chooses. It reuses one row for all of them.
type rowScanner struct {
	store.Scan
	visit func(*sample.Row) error
	row   sample.Row
}

func (s *rowScanner) wantsSeries() bool { return s.Series == nil || s.Series(s.row.Tags) }

func (s *rowScanner) scanRun(run part.Run) error {
	row := &s.row
	row.Tags = run.AppendTags(row.Tags[:0])
	if !s.wantsSeries() {
		return nil
	}
	for i, time := range run.Times() {
		row.Time = time
		row.Fields = row.Fields[:0]
		for index := range run.Columns {
			column := &run.Columns[index]
			if column.Tag {
				continue
			}
			value := run.Value(index, i)
			if value.Kind != sample.Null {
				row.Fields = append(row.Fields, sample.Field{Key: column.Name, Value: value})
			}
		}
		if err := s.visit(row); err != nil {
			return err
		}
	}
	return nil
}

func (s *rowScanner) scanRecord(compressed []byte) error {
	packed, err := decompress(compressed)
	if err != nil {
		return err
	}
	rows := sample.Unpack(packed)
	for rows.More() {
		if err := rows.Next(&s.row); err != nil {
			return err
		}
		if s.row.Time < s.From || s.row.Time >= s.To || !s.wantsSeries() {
			continue
		}
		if err := s.visit(&s.row); err != nil {
			return err
		}
	}
	return nil
}
