package sqlite

import (
	"context"
	"database/sql"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
	"github.com/gputally/gputally/internal/store/stored"
)

// forEach runs a statement once for each item.
func forEach[T any](ctx context.Context, tx *sql.Tx, query string, items []T, args func(T) []any) error {
	statement, err := tx.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	defer statement.Close()
	for _, item := range items {
		if _, err := statement.ExecContext(context.WithoutCancel(ctx), args(item)...); err != nil {
			return err
		}
	}
	return nil
}

func keyOf(at activity.NodeHour) []any { return []any{at.Node, int64(at.Hour)} }

// MarkDirty implements store.Books.
func (b *Books) MarkDirty(ctx context.Context, hours []activity.NodeHour) error {
	err := b.db.Update(ctx, func(tx *sql.Tx) error {
		return forEach(ctx, tx, `INSERT INTO dirty_hours (node, hour) VALUES (?, ?) ON CONFLICT DO NOTHING`, hours, keyOf)
	})
	if sqlitefile.IsFull(err) {
		return store.ErrFull
	}
	return err
}

// Dirty implements store.Books.
func (b *Books) Dirty(ctx context.Context) (hours []activity.NodeHour, _ error) {
	err := b.db.Each(ctx, func(rows *sql.Rows) error {
		var at activity.NodeHour
		err := rows.Scan(&at.Node, &at.Hour)
		hours = append(hours, at)
		return err
	}, `SELECT node, hour FROM dirty_hours ORDER BY hour, node`)
	return hours, err
}

// SaveActivity implements store.Books.
func (b *Books) SaveActivity(ctx context.Context, hours []activity.Hour, clean []activity.NodeHour) error {
	saved, emptied := stored.SplitHours(hours)
	return b.db.Update(ctx, func(tx *sql.Tx) error {
		err := forEach(ctx, tx, `INSERT INTO activity VALUES (?, ?, ?, 0, ?) ON CONFLICT DO UPDATE SET watched = excluded.watched, devices = excluded.devices`,
			saved, func(h activity.Hour) []any { return append(keyOf(h.NodeHour), h.Watched(), stored.PackHour(h)) })
		if err == nil {
			err = forEach(ctx, tx, `DELETE FROM activity WHERE node = ? AND hour = ?`, emptied, keyOf)
		}
		if err == nil {
			err = forEach(ctx, tx, `DELETE FROM dirty_hours WHERE node = ? AND hour = ?`, clean, keyOf)
		}
		return err
	})
}

// SealActivity implements store.Books.
func (b *Books) SealActivity(ctx context.Context, span fleet.Span) error {
	_, err := b.db.Writer.ExecContext(ctx, `UPDATE activity SET sealed = 1 WHERE hour >= ? AND hour < ? AND NOT sealed`, stored.HoursOf(span)...)
	return err
}

// Activity implements store.Books.
func (b *Books) Activity(ctx context.Context, scope fleet.Scope, query store.ActivityQuery, visit func(activity.Hour) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	where, args := `hour >= ? AND hour < ? AND sealed >= ?`, append(stored.HoursOf(query.Span), query.Sealed)
	if query.Node != nil {
		where, args = where+` AND node = ?`, append(args, *query.Node)
	}
	return b.db.Each(ctx, func(rows *sql.Rows) error {
		hour, err := stored.ScanHour(rows)
		if err != nil {
			return err
		}
		return visit(hour)
	}, `SELECT node, hour, devices FROM activity WHERE `+where+` ORDER BY node, hour`, args...)
}

// ActivityExtents implements store.Books. It hops from node to node in the index.
func (b *Books) ActivityExtents(ctx context.Context, scope fleet.Scope) (map[string]fleet.Span, error) {
	extents := map[string]fleet.Span{}
	return extents, b.db.Each(ctx, func(rows *sql.Rows) error {
		var node string
		var span fleet.Span
		err := rows.Scan(&node, &span.From, &span.To)
		extents[node] = fleet.Span{From: span.From, To: span.To.Add(fleet.Hour)}
		return err
	}, `WITH RECURSIVE nodes (name) AS (
			SELECT min(node) FROM activity UNION ALL SELECT (SELECT min(node) FROM activity WHERE node > name) FROM nodes WHERE name IS NOT NULL)
		SELECT name, (SELECT min(hour) FROM activity WHERE node = name), (SELECT max(hour) FROM activity WHERE node = name)
		FROM nodes WHERE name IS NOT NULL AND ?`, scope.All())
}

// WatchedNodes implements store.Books.
func (b *Books) WatchedNodes(ctx context.Context, scope fleet.Scope) (nodes []string, _ error) {
	err := b.db.Each(ctx, func(rows *sql.Rows) error {
		nodes = append(nodes, "")
		return rows.Scan(&nodes[len(nodes)-1])
	}, `SELECT DISTINCT node FROM activity WHERE watched AND ? ORDER BY node`, scope.All())
	return nodes, err
}
