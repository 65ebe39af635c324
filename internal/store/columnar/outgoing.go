package columnar

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// Outgoing compacts a store that was opened with AtRest, and returns all that it holds. The pieces can be
// read until the store is closed.
func (s *Store) Outgoing(ctx context.Context) (*store.Outgoing, error) {
	damaged, err := s.Check(ctx)
	if err != nil {
		return nil, err
	}
	if len(damaged) > 0 {
		return nil, damaged[0]
	}

	out := &store.Outgoing{Retention: s.defaultRetention}
	tables := s.allTables()
	slices.SortFunc(tables, func(a, b *table) int { return cmp.Compare(a.name, b.name) })
	for _, t := range tables {
		if err := s.flushAll(ctx, t); err != nil {
			return nil, err
		}
		if err := s.withCompactionLock(t, func() error { return s.compact(ctx, t, atOnce) }); err != nil {
			return nil, err
		}
		out.Tables = append(out.Tables, s.outgoingTable(ctx, t))
	}
	return out, nil
}

// outgoingTable has a piece for each settled part, and one for each day of expired parts.
func (s *Store) outgoingTable(ctx context.Context, t *table) store.OutgoingTable {
	definition := s.definitionOf(t)
	out := store.OutgoingTable{Table: definition, Retention: t.retention}
	for _, p := range s.rawParts(t) {
		rows := part.Merge(ctx, part.ShapeOf(definition), s.path(p.rawPath()))
		out.Pieces = append(out.Pieces, pieceOf([]*storedPart{p}, rows))
	}
	for _, day := range groupOverlapping(s.partsWhere(t, (*storedPart).isExpired), sample.Day) {
		rows := part.MergeRollUps(ctx, definition, s.pathsOf(hourlyFiles(day))...)
		out.Pieces = append(out.Pieces, pieceOf(day, rows))
	}
	return out
}

func pieceOf(parts []*storedPart, rows part.Rows) store.Piece {
	piece := store.Piece{
		From:    sample.MaxTime,
		Expired: parts[0].isExpired(),
		Read:    rows.Each,
	}
	for _, p := range parts {
		hours := p.span(sample.Hour)
		piece.Name += fmt.Sprintf("%d:%d:%d;", p.id, p.rows, p.rawBytes+p.hourlyBytes)
		piece.From = min(piece.From, hours.first)
		piece.To = max(piece.To, hours.last+1)
		piece.HeldUntil = max(piece.HeldUntil, p.heldUntil)
		piece.Bytes += cmp.Or(p.rawBytes, p.hourlyBytes) // Only one of the files is read.
	}
	return piece
}
