package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Receive makes a store that is at rest hold just what another does. It goes on from what an
// earlier call left, and tells progress of each piece that is here.
func (s *Store) Receive(ctx context.Context, all *store.Outgoing, progress func(store.Piece)) error {
	for _, t := range s.tables {
		if len(t.pending) > 0 || slices.ContainsFunc(t.Segments, func(seg segment) bool { return seg.Origin == "" }) {
			return errors.New("a server has kept samples in this ClickHouse database, and they would be overwritten; name an empty one")
		}
	}
	for name, t := range s.tables {
		if !slices.ContainsFunc(all.Tables, func(o store.OutgoingTable) bool {
			return o.Name == name && o.SQL == t.SQL && slices.Equal(o.Columns, t.Columns)
		}) {
			delete(s.tables, name)
			s.changed(tablePrefix + name)
		}
	}
	s.retention = all.Retention
	s.changed(defaultsEntry)
	for _, from := range all.Tables {
		if err := s.receiveTable(ctx, from, progress); err != nil {
			return fmt.Errorf("%s: %w", from.Name, err)
		}
	}
	return s.sweep(ctx)
}

func (s *Store) receiveTable(ctx context.Context, from store.OutgoingTable, progress func(store.Piece)) error {
	t := s.tables[from.Name]
	if t == nil {
		t = &table{entry: entry{Table: from.Table, ID: s.next()}}
		s.tables[t.Name] = t
	}
	t.Retention, t.Segments = from.Retention, those(t.Segments, func(seg segment) bool {
		return slices.ContainsFunc(from.Pieces, func(p store.Piece) bool { return p.Name == seg.Origin })
	})
	s.changed(tablePrefix + t.Name)
	into, err := s.withRoom(ctx, t)
	for _, p := range from.Pieces {
		if err == nil && !slices.ContainsFunc(t.Segments, func(seg segment) bool { return seg.Origin == p.Name }) {
			err = s.receivePiece(ctx, t, into, p)
		}
		if err != nil {
			return err
		}
		progress(p)
	}
	return err
}

// receivePiece lists a segment once the shards have as many rows of it as were sent.
func (s *Store) receivePiece(ctx context.Context, t *table, into *snapshot, p store.Piece) error {
	made := s.newSegment(span{p.From, p.To})
	made.Origin, made.Expired, made.HeldUntil = p.Name, p.Expired, p.HeldUntil
	load, rowOf := &loader{cluster: s.cluster, table: rawTable(t.ID), columns: rawColumnNames(t.Table)}, rawRow
	if p.Expired {
		load.table, load.columns, rowOf = hourlyTable(t.ID), pieceColumnNames(t.Table), pieceRow
	}
	err := p.Read(func(time int64, values []sample.Value) error {
		series, cells := rowOf(t.Table, time, values)
		return load.add(ctx, series, append([]any{made.ID, series}, cells...))
	})
	if err == nil {
		err = load.flush(ctx)
	}
	if err == nil && !p.Expired {
		err = s.rollUpSegment(ctx, into, made)
	}
	if err != nil {
		return err
	}
	found, err := s.countSegment(ctx, load.table, made)
	if err != nil {
		return err
	}
	if found != load.sent {
		return fmt.Errorf("%d rows were sent, and ClickHouse has %d of them", load.sent, found)
	}
	if !p.Expired {
		made.Rows = found
	}
	s.replace(t, func(segment) bool { return false }, made)
	return s.saveAndCheck(ctx)
}

// rawRow returns the cells that follow the segment and the series.
func rawRow(t sample.Table, time int64, values []sample.Value) (series uint64, cells []any) {
	var line, order int64
	if n := len(t.Columns); t.IsLog() {
		line, order = int64(values[n].Bits), int64(values[n+1].Bits)-1<<62 // before all that is written here
	}
	cells = append(make([]any, 0, 3+len(t.Columns)), time, line, order)
	var tags []string
	for i, c := range t.Columns {
		switch v := values[i]; {
		case c.Tag:
			tags, cells = append(tags, v.Text), append(cells, v.Text)
		case v.Kind == sample.Bool:
			cells = append(cells, uint8(v.Bits))
		default:
			cells = append(cells, v.Any())
		}
	}
	return seriesOf(tags), cells
}

func pieceRow(t sample.Table, time int64, values []sample.Value) (series uint64, cells []any) {
	cells = []any{time}
	var tags []string
	for i, c := range pieceColumns(t, allColumns(t))[2:] {
		switch v := values[i]; c.engineType {
		case "String":
			tags, cells = append(tags, v.Text), append(cells, v.Text)
		case "Int64":
			cells = append(cells, int64(v.Bits))
		default:
			cells = append(cells, v.Float())
		}
	}
	return seriesOf(tags), cells
}

// loader sends rows to their shards, many at a time.
type loader struct {
	*cluster
	table   string
	columns string
	waiting map[*host][][]any
	weight  int
	sent    int64
}

func (l *loader) add(ctx context.Context, series uint64, cells []any) error {
	const perCell, most = 24, 64 << 20
	if l.waiting == nil {
		l.waiting = map[*host][][]any{}
	}
	h := l.writerOf(series)
	l.waiting[h], l.sent = append(l.waiting[h], cells), l.sent+1
	for _, cell := range cells {
		text, _ := cell.(string)
		l.weight += perCell + len(text)
	}
	if l.weight < most {
		return nil
	}
	return l.flush(ctx)
}

func (l *loader) flush(ctx context.Context) error {
	waiting := l.waiting
	l.waiting, l.weight = nil, 0
	return onEach(l.writers(), func(h *host) error {
		if len(waiting[h]) == 0 {
			return nil
		}
		return l.insert(ctx, h, l.table, strings.Split(l.columns, ", "), func(batch driver.Batch) (err error) {
			for i := 0; i < len(waiting[h]) && err == nil; i++ {
				err = batch.Append(waiting[h][i]...)
			}
			return err
		})
	})
}
