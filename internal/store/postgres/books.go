package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gputally/gputally/internal/store/stored"
)

// bytea converts text to an argument for a bytea column. The result is never nil, which would be null.
// A string cannot be passed as it is, because PostgreSQL would read its backslashes as escapes.
func bytea(text string) []byte { return append([]byte{}, text...) }

const currentPrices = `SELECT text FROM price_books ORDER BY position DESC LIMIT 1`

// SetPrices implements store.Books. It adds nothing if text is already the current price book.
func (b *Books) SetPrices(ctx context.Context, text []byte) error {
	const query = `INSERT INTO price_books
		SELECT (SELECT coalesce(max(position), 0) + 1 FROM price_books), $1::bytea
		WHERE $1 IS DISTINCT FROM (` + currentPrices + `)`
	_, err := b.exec(ctx, query, text)
	return err
}

// Prices implements store.Books.
func (b *Books) Prices(ctx context.Context) ([]byte, error) {
	var text []byte
	err := b.each(ctx, func(rows pgx.Rows) error { return rows.Scan(&text) }, currentPrices)
	return text, err
}

// PriceBooks implements store.Books.
func (b *Books) PriceBooks(ctx context.Context) ([][]byte, error) {
	return collect(ctx, b, stored.ScanBytes, `SELECT text FROM price_books ORDER BY position`)
}

// SetState implements store.Books.
func (b *Books) SetState(ctx context.Context, name string, body []byte) error {
	if body == nil {
		_, err := b.exec(ctx, `DELETE FROM states WHERE sha256(name) = sha256($1)`, bytea(name))
		return err
	}
	const upsert = `INSERT INTO states VALUES ($1, $2) ON CONFLICT (sha256(name)) DO UPDATE SET body = excluded.body`
	_, err := b.exec(ctx, upsert, bytea(name), body)
	return err
}

// States implements store.Books.
func (b *Books) States(ctx context.Context, prefix string) ([][]byte, error) {
	// The range uses the index on the first 256 bytes of a name, and position checks the whole prefix.
	const query = `SELECT body FROM states
		WHERE substr(name, 1, 256) BETWEEN substr($1::bytea, 1, 256) AND $1 || '\xff'::bytea
		AND position($1 IN name) = 1
		ORDER BY name`
	return collect(ctx, b, stored.ScanBytes, query, bytea(prefix))
}

// File implements store.Books.
func (b *Books) File(ctx context.Context, name string, body []byte) (bool, error) {
	added, err := b.exec(ctx, `INSERT INTO filings VALUES ($1, $2) ON CONFLICT DO NOTHING`, bytea(name), body)
	return added > 0, err
}

// Filed implements store.Books.
func (b *Books) Filed(ctx context.Context, prefix string, visit func(string, []byte) error) error {
	const query = `SELECT name, body FROM filings WHERE name BETWEEN $1 AND $1 || '\xff'::bytea ORDER BY name`
	return b.each(ctx, func(rows pgx.Rows) error {
		var name, body []byte
		if err := rows.Scan(&name, &body); err != nil {
			return err
		}
		return visit(string(name), body)
	}, query, bytea(prefix))
}
