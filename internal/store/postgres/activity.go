package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/stored"
)

func columnsOf(keys []activity.NodeHour) (nodes [][]byte, hours []int64) {
	for _, at := range keys {
		nodes, hours = append(nodes, bytea(at.Node)), append(hours, int64(at.Hour))
	}
	return nodes, hours
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// MarkDirty implements store.Books.
func (b *Books) MarkDirty(ctx context.Context, marks []activity.NodeHour) error {
	nodes, hours := columnsOf(marks)
	_, err := b.change(ctx, `INSERT INTO dirty_hours (node, hour) SELECT * FROM unnest($1::bytea[], $2::bigint[]) ON CONFLICT DO NOTHING`, nodes, hours)
	return err
}

// Dirty implements store.Books.
func (b *Books) Dirty(ctx context.Context) (marks []activity.NodeHour, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error {
		var node []byte
		var hour fleet.Time
		err := rows.Scan(&node, &hour)
		marks = append(marks, activity.NodeHour{Node: string(node), Hour: hour})
		return err
	}, `SELECT node, hour FROM dirty_hours ORDER BY hour, node`)
	return marks, err
}

// SaveActivity implements store.Books.
func (b *Books) SaveActivity(ctx context.Context, hours []activity.Hour, clean []activity.NodeHour) error {
	saved, emptied := stored.SplitHours(hours)
	var batch pgx.Batch
	for _, h := range saved {
		batch.Queue(`INSERT INTO activity VALUES ($1, $2, $3, 0, $4) ON CONFLICT (sha256(node), hour) DO UPDATE SET watched = excluded.watched, devices = excluded.devices`,
			bytea(h.Node), int64(h.Hour), flag(h.Watched()), stored.PackHour(h))
	}
	for table, keys := range map[string][]activity.NodeHour{"activity": emptied, "dirty_hours": clean} {
		for _, at := range keys {
			batch.Queue(`DELETE FROM `+table+` WHERE sha256(node) = sha256($1) AND hour = $2`, bytea(at.Node), int64(at.Hour))
		}
	}
	return b.write(ctx, restLock, func(ctx context.Context, tx pgx.Tx) error { return tx.SendBatch(ctx, &batch).Close() })
}

// SealActivity implements store.Books.
func (b *Books) SealActivity(ctx context.Context, span fleet.Span) error {
	_, err := b.change(ctx, `UPDATE activity SET sealed = 1 WHERE hour >= $1 AND hour < $2 AND sealed = 0`, stored.HoursOf(span)...)
	return err
}

// Activity implements store.Books.
func (b *Books) Activity(ctx context.Context, scope fleet.Scope, query store.ActivityQuery, visit func(activity.Hour) error) error {
	if !scope.All() {
		return store.ErrScope
	}
	rest, args := ` ORDER BY node, hour`, append(stored.HoursOf(query.Span), flag(query.Sealed))
	if query.Node != nil {
		rest, args = ` AND sha256(node) = sha256($4) ORDER BY hour`, append(args, bytea(*query.Node))
	}
	return b.each(ctx, func(rows pgx.Rows) error {
		hour, err := stored.ScanHour(rows)
		if err != nil {
			return err
		}
		return visit(hour)
	}, `SELECT node, hour, devices FROM activity WHERE hour >= $1 AND hour < $2 AND sealed >= $3`+rest, args...)
}

// nodesWhere hops from node to node in an index, and names them `nodes`.
func nodesWhere(condition string) string {
	next := `SELECT sha256(node) AS key, node AS name FROM activity WHERE ` + condition
	return `WITH RECURSIVE nodes AS ((` + next + ` ORDER BY 1 LIMIT 1)
		UNION ALL SELECT later.* FROM nodes, LATERAL (` + next + ` AND sha256(node) > nodes.key ORDER BY 1 LIMIT 1) later) `
}

// ActivityExtents implements store.Books.
func (b *Books) ActivityExtents(ctx context.Context, scope fleet.Scope) (map[string]fleet.Span, error) {
	extents := map[string]fleet.Span{}
	const hours = `SELECT hour FROM activity WHERE (sha256(node), hour) `
	return extents, b.each(ctx, func(rows pgx.Rows) error {
		var node []byte
		var span fleet.Span
		err := rows.Scan(&node, &span.From, &span.To)
		extents[string(node)] = fleet.Span{From: span.From, To: span.To.Add(fleet.Hour)}
		return err
	}, nodesWhere(`true`)+`SELECT name, (`+hours+`>= (key, $2) ORDER BY sha256(node), hour LIMIT 1),
		(`+hours+`<= (key, $3) ORDER BY sha256(node) DESC, hour DESC LIMIT 1) FROM nodes WHERE $1`, scope.All(), int64(fleet.NoTime), int64(fleet.Forever))
}

// WatchedNodes implements store.Books.
func (b *Books) WatchedNodes(ctx context.Context, scope fleet.Scope) (nodes []string, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error {
		var node []byte
		err := rows.Scan(&node)
		nodes = append(nodes, string(node))
		return err
	}, nodesWhere(`watched = 1`)+`SELECT name FROM nodes WHERE $1 ORDER BY name`, scope.All())
	return nodes, err
}
