package postgres

import (
	"context"
	"crypto/sha256"

	"github.com/jackc/pgx/v5"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/stored"
)

// eventsPage is how many entries one query reads. It bounds the waste when a visitor stops early.
const eventsPage = 20_000

// eventsPageSQL uses lateral joins to hold the plan to the indexes. Its arguments are 1 the position to
// start after, 2 whether all accounts may be seen, 3 those that may be otherwise, and 4 the page size.
const eventsPageSQL = `
	SELECT position, e.version, observed, body, e.source, sender, received, file
	FROM events e
	LEFT JOIN LATERAL (SELECT sender, received, file FROM sources s WHERE s.source = e.source LIMIT 1) s ON true,
	LATERAL (SELECT body FROM versions v WHERE v.version = e.version AND ($2 OR account = ANY ($3)) LIMIT 1) v
	WHERE position > $1 ORDER BY position LIMIT $4`

// Events implements store.Books.
func (b *Books) Events(ctx context.Context, scope fleet.Scope, after int64, visit func(store.Entry) error) error {
	accounts := [][]byte{}
	for _, account := range scope.List() {
		accounts = append(accounts, bytea(account))
	}
	for {
		count := 0
		err := b.each(ctx, func(rows pgx.Rows) error {
			entry, err := stored.ScanEntry(rows)
			if err != nil {
				return err
			}
			count++
			after = entry.Position
			return visit(entry)
		}, eventsPageSQL, after, scope.All(), accounts, eventsPage)
		if err != nil || count < eventsPage {
			return err
		}
	}
}

// Versions implements store.Books.
func (b *Books) Versions(ctx context.Context, ids []string) ([]fleet.Event, error) {
	hashedIDs := make([][]byte, len(ids))
	for i, id := range ids {
		sum := sha256.Sum256([]byte(id))
		hashedIDs[i] = sum[:]
	}
	const query = `SELECT body FROM versions WHERE sha256(id) = ANY ($1)`
	return collect(ctx, b, stored.ScanVersion, query, pgx.QueryExecModeDescribeExec, hashedIDs)
}

// Notes implements store.Books.
func (b *Books) Notes(ctx context.Context, scope fleet.Scope) ([]store.Note, error) {
	const query = `SELECT file, covers_from, covers_to, warnings FROM notes
		WHERE $1 ORDER BY file, covers_from, covers_to`
	return collect(ctx, b, stored.ScanNote, query, scope.All())
}
