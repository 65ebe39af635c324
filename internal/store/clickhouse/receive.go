package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Receive makes the store hold exactly what another store does. It continues from what an earlier call left,
// and calls progress for each piece once that is here.
//
// The store must have been opened with AtRest, and nothing else may use it meanwhile.
func (s *Store) Receive(ctx context.Context, all *store.Outgoing, progress func(store.Piece)) error {
	for _, t := range s.tables {
		if t.hasRowsOfItsOwn() {
			return errors.New("a server has kept samples in this ClickHouse database, " +
				"and they would be overwritten; name an empty one")
		}
	}
	// What an earlier call left of a table is of no use if the table has since been dropped or changed.
	for name, t := range s.tables {
		if !slices.ContainsFunc(all.Tables, t.hasSameDefinition) {
			delete(s.tables, name)
			s.markTableChanged(name)
		}
	}
	s.defaultRetention = all.Retention
	s.markChanged(defaultsEntry)
	for _, from := range all.Tables {
		if err := s.receiveTable(ctx, from, progress); err != nil {
			return fmt.Errorf("%s: %w", from.Name, err)
		}
	}
	return s.sweep(ctx)
}

// hasRowsOfItsOwn reports whether the table has rows that were written here, and not received.
func (t *table) hasRowsOfItsOwn() bool {
	return len(t.pending) > 0 || slices.ContainsFunc(t.Segments, func(seg segment) bool { return seg.Origin == "" })
}

func (t *table) hasSameDefinition(other store.OutgoingTable) bool {
	return t.Name == other.Name && t.SQL == other.SQL && slices.Equal(t.Columns, other.Columns)
}

func (s *Store) receiveTable(ctx context.Context, from store.OutgoingTable, progress func(store.Piece)) error {
	t := s.tables[from.Name]
	if t == nil {
		t = &table{entry: entry{Table: from.Table, ID: s.nextNumber()}}
		s.tables[t.Name] = t
	}
	t.Retention = from.Retention
	// A segment that an earlier call left stays only if the source still has its piece.
	t.Segments = filter(t.Segments, func(seg segment) bool {
		return slices.ContainsFunc(from.Pieces, func(piece store.Piece) bool { return piece.Name == seg.Origin })
	})
	s.markTableChanged(t.Name)
	e, err := s.entryWithSlots(ctx, t)
	if err != nil {
		return err
	}

	for _, piece := range from.Pieces {
		isHere := slices.ContainsFunc(t.Segments, func(seg segment) bool { return seg.Origin == piece.Name })
		if !isHere {
			made, err := s.writePiece(ctx, e, piece)
			if err != nil {
				return err
			}
			s.replaceSegments(t, nil, []segment{made})
			if err := s.saveAndCheckTerm(ctx); err != nil {
				return err
			}
		}
		progress(piece)
	}
	return nil
}

// writePiece makes a segment of a piece, and checks that the shards have as many rows of it as were sent.
func (s *Store) writePiece(ctx context.Context, e entry, piece store.Piece) (segment, error) {
	made := s.newSegment(span{piece.From, piece.To})
	made.Origin = piece.Name
	made.Expired = piece.Expired
	made.HeldUntil = piece.HeldUntil

	loader := s.newBulkLoader(rawTable(e.ID), rawTableColumns(e.Table))
	convert := rawCells
	if piece.Expired {
		loader = s.newBulkLoader(hourlyTable(e.ID), hourlyTableColumns(e.Table))
		convert = hourlyCells
	}
	err := piece.Read(func(time int64, values []sample.Value) error {
		tags, cells := convert(e.Table, values)
		series := seriesDigest(tags)
		return loader.add(ctx, series, append([]any{made.ID, series, time}, cells...))
	})
	if err != nil {
		return segment{}, err
	}
	if err := loader.flush(ctx); err != nil {
		return segment{}, err
	}
	if !piece.Expired {
		made.Rows = loader.rows
		if err := s.rollUpSegment(ctx, e, made); err != nil {
			return segment{}, err
		}
	}

	found, err := s.countSegment(ctx, loader.table, made)
	if err != nil {
		return segment{}, err
	}
	if found != loader.rows {
		return segment{}, fmt.Errorf("%d rows were sent, and ClickHouse has %d of them", loader.rows, found)
	}
	return made, nil
}

// receivedSeqOffset is added to the order of a received log line, to put it before all that are written here.
const receivedSeqOffset = -(1 << 62)

// rawCells converts a raw row of a store.Piece to its tags, and the cells of a raw table that follow the time.
func rawCells(t sample.Table, values []sample.Value) (tags []string, cells []any) {
	var line, seq int64
	if t.IsLog() {
		extra := values[len(t.Columns):]
		line = int64(extra[0].Bits)
		seq = int64(extra[1].Bits) + receivedSeqOffset
	}
	cells = make([]any, 0, 2+len(t.Columns))
	cells = append(cells, line, seq)
	for i, column := range t.Columns {
		value := values[i]
		switch {
		case column.Tag:
			tags = append(tags, value.Text)
			cells = append(cells, value.Text)
		case value.Kind == sample.Bool:
			cells = append(cells, uint8(value.Bits))
		default:
			cells = append(cells, value.Any())
		}
	}
	return tags, cells
}

// hourlyCells is like rawCells, for a row of a roll-up. Its values are in the order of an hourly table's columns.
func hourlyCells(t sample.Table, values []sample.Value) (tags []string, cells []any) {
	const seriesAndTime = 2
	for i, column := range pieceColumns(t, allColumns(t))[seriesAndTime:] {
		value := values[i]
		switch column.engineType {
		case "String":
			tags = append(tags, value.Text)
			cells = append(cells, value.Text)
		case "Int64":
			cells = append(cells, int64(value.Bits))
		default:
			cells = append(cells, value.Float())
		}
	}
	return tags, cells
}

// bulkLoader sends the rows of a table to their shards, many at a time.
type bulkLoader struct {
	*cluster
	table   string
	columns []string
	// rows counts all that were added.
	rows int64

	waiting      map[*host][][]any
	waitingBytes int
}

func (c *cluster) newBulkLoader(table string, columns []storedColumn) *bulkLoader {
	return &bulkLoader{
		cluster: c,
		table:   table,
		columns: namesOf(columns),
		waiting: map[*host][][]any{},
	}
}

func (l *bulkLoader) add(ctx context.Context, series uint64, row []any) error {
	const bytesPerCell, maxWaitingBytes = 24, 64 << 20
	h := l.writerOf(series)
	l.waiting[h] = append(l.waiting[h], row)
	l.rows++
	for _, cell := range row {
		text, _ := cell.(string)
		l.waitingBytes += bytesPerCell + len(text)
	}
	if l.waitingBytes < maxWaitingBytes {
		return nil
	}
	return l.flush(ctx)
}

func (l *bulkLoader) flush(ctx context.Context) error {
	err := onEach(l.writers(), func(h *host) error {
		if len(l.waiting[h]) == 0 {
			return nil
		}
		return l.insertRows(ctx, h, l.table, l.columns, l.waiting[h])
	})
	clear(l.waiting)
	l.waitingBytes = 0
	return err
}
