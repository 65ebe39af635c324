package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Books implements store.Books for one term as the leader.
type Books struct {
	pool  *pgxpool.Pool
	turns map[int]chan struct{} // by the lock that a write takes

	term    int64
	leading context.Context
	resign  context.CancelCauseFunc
	ended   chan struct{} // once the lock's session is closed
}

// each calls scan for each row of a query.
func (b *Books) each(ctx context.Context, scan func(pgx.Rows) error, query string, args ...any) error {
	return b.during(ctx, func(ctx context.Context) error {
		rows, err := b.pool.Query(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// change runs one statement, and counts the rows that it changed.
func (b *Books) change(ctx context.Context, query string, args ...any) (rows int64, _ error) {
	err := b.write(ctx, restLock, func(ctx context.Context, tx pgx.Tx) error {
		done, err := tx.Exec(ctx, query, args...)
		rows = done.RowsAffected()
		return err
	})
	return rows, err
}

// bytea is never null, and is sent as it is. A string would be read for escapes.
func bytea(text string) []byte { return append([]byte{}, text...) }

const currentPrices = `SELECT text FROM price_books ORDER BY position DESC LIMIT 1`

// SetPrices implements store.Books.
func (b *Books) SetPrices(ctx context.Context, text []byte) error {
	_, err := b.change(ctx, `INSERT INTO price_books SELECT (SELECT coalesce(max(position), 0) + 1 FROM price_books), $1::bytea
		WHERE $1 IS DISTINCT FROM (`+currentPrices+`)`, text)
	return err
}

// Prices implements store.Books.
func (b *Books) Prices(ctx context.Context) (text []byte, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error { return rows.Scan(&text) }, currentPrices)
	return text, err
}

// PriceBooks implements store.Books.
func (b *Books) PriceBooks(ctx context.Context) (texts [][]byte, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error {
		texts = append(texts, nil)
		return rows.Scan(&texts[len(texts)-1])
	}, `SELECT text FROM price_books ORDER BY position`)
	return texts, err
}

// SetState implements store.Books.
func (b *Books) SetState(ctx context.Context, name string, body []byte) (err error) {
	if body == nil {
		_, err = b.change(ctx, `DELETE FROM states WHERE sha256(name) = sha256($1)`, bytea(name))
	} else {
		_, err = b.change(ctx, `INSERT INTO states VALUES ($1, $2) ON CONFLICT (sha256(name)) DO UPDATE SET body = excluded.body`, bytea(name), body)
	}
	return err
}

// States implements store.Books.
func (b *Books) States(ctx context.Context, prefix string) (bodies [][]byte, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error {
		bodies = append(bodies, nil)
		return rows.Scan(&bodies[len(bodies)-1])
	}, `SELECT body FROM states WHERE substr(name, 1, 256) BETWEEN substr($1::bytea, 1, 256) AND $1 || '\xff'::bytea
		AND position($1 IN name) = 1 ORDER BY name`, bytea(prefix))
	return bodies, err
}

// File implements store.Books.
func (b *Books) File(ctx context.Context, name string, body []byte) (bool, error) {
	added, err := b.change(ctx, `INSERT INTO filings VALUES ($1, $2) ON CONFLICT DO NOTHING`, bytea(name), body)
	return added > 0, err
}

// Filed implements store.Books.
func (b *Books) Filed(ctx context.Context, prefix string, visit func(string, []byte) error) error {
	return b.each(ctx, func(rows pgx.Rows) error {
		var name, body []byte
		if err := rows.Scan(&name, &body); err != nil {
			return err
		}
		return visit(string(name), body)
	}, `SELECT name, body FROM filings WHERE name BETWEEN $1 AND $1 || '\xff'::bytea ORDER BY name`, bytea(prefix))
}
