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

// Outgoing compacts a store that is at rest, and returns all it holds. That can be read until it is closed.
func (s *Store) Outgoing(ctx context.Context) (*store.Outgoing, error) {
	out := &store.Outgoing{Retention: s.retention}
	if damaged, err := s.Check(ctx); err != nil {
		return nil, err
	} else if len(damaged) > 0 {
		return nil, damaged[0]
	}
	tables := s.all()
	slices.SortFunc(tables, func(a, b *table) int { return cmp.Compare(a.name, b.name) })
	for _, t := range tables {
		if err := cmp.Or(s.flushAll(ctx, t), s.locked(t, func() error { return s.compact(ctx, t, true) })); err != nil {
			return nil, err
		}
		one := store.OutgoingTable{Table: s.definitionOf(t), Retention: t.retention}
		for _, p := range s.rawParts(t) {
			one.Pieces = append(one.Pieces, pieceOf([]*stored{p}, part.Merge(ctx, part.ShapeOf(one.Table), s.path(p.rawPath()))))
		}
		for _, day := range cluster(s.rollUpsBefore(t, sample.MaxTime+1), sample.Day) {
			var paths []string
			for _, p := range day {
				paths = append(paths, s.path(p.hourlyPath()))
			}
			one.Pieces = append(one.Pieces, pieceOf(day, part.JoinHours(ctx, one.Table, paths...)))
		}
		out.Tables = append(out.Tables, one)
	}
	return out, nil
}

func pieceOf(parts []*stored, rows part.Rows) store.Piece {
	piece := store.Piece{From: sample.MaxTime, Expired: !parts[0].hasRaw(), Read: rows.Each}
	for _, p := range parts {
		piece.Name += fmt.Sprintf("%d:%d:%d;", p.id, p.rows, p.rawBytes+p.hourlyBytes)
		piece.From, piece.To = min(piece.From, p.span(sample.Hour).first), max(piece.To, p.span(sample.Hour).last+1)
		piece.HeldUntil, piece.Bytes = max(piece.HeldUntil, p.heldUntil), piece.Bytes+cmp.Or(p.rawBytes, p.hourlyBytes)
	}
	return piece
}
