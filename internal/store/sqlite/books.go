package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
	"github.com/gputally/gputally/internal/store/stored"
)

// Books implements store.Books, with one connection that writes.
type Books struct {
	db   *sqlitefile.DB
	lock *flock.Flock
}

func saveNote(ctx context.Context, tx *sql.Tx, note *store.Note) error {
	if note == nil {
		return nil
	}
	warnings, err := json.Marshal(note.Warnings)
	if err != nil {
		return err
	}
	from, to := int64(note.Covers.From), int64(note.Covers.To)
	if _, err := tx.ExecContext(ctx, `DELETE FROM notes WHERE file = ? AND covers_from >= ? AND covers_to <= ?`, note.File, from, to); err != nil {
		return err
	}
	if len(note.Warnings) > 0 {
		_, err = tx.ExecContext(ctx, `INSERT INTO notes VALUES (?, ?, ?, ?)`, note.File, from, to, string(warnings))
	}
	return err
}

// Notes implements store.Books.
func (b *Books) Notes(ctx context.Context, scope fleet.Scope) ([]store.Note, error) {
	var notes []store.Note
	err := b.db.Each(ctx, func(rows *sql.Rows) error {
		note, err := stored.ScanNote(rows)
		notes = append(notes, note)
		return err
	}, `SELECT file, covers_from, covers_to, warnings FROM notes WHERE ? ORDER BY file, covers_from, covers_to`, scope.All())
	return notes, err
}

const currentPrices = `SELECT text FROM price_books ORDER BY position DESC LIMIT 1`

// SetPrices implements store.Books.
func (b *Books) SetPrices(ctx context.Context, text []byte) error {
	_, err := b.db.Writer.ExecContext(ctx, `INSERT INTO price_books (text) SELECT ?1 WHERE ?1 IS NOT (`+currentPrices+`)`, text)
	return err
}

// Prices implements store.Books.
func (b *Books) Prices(ctx context.Context) ([]byte, error) {
	var text []byte
	err := b.db.Reader.QueryRowContext(ctx, currentPrices).Scan(&text)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return text, err
}

// PriceBooks implements store.Books.
func (b *Books) PriceBooks(ctx context.Context) (texts [][]byte, _ error) {
	err := b.db.Each(ctx, func(rows *sql.Rows) error {
		texts = append(texts, nil)
		return rows.Scan(&texts[len(texts)-1])
	}, `SELECT text FROM price_books ORDER BY position`)
	return texts, err
}

// SetState implements store.Books.
func (b *Books) SetState(ctx context.Context, name string, body []byte) (err error) {
	if body == nil {
		_, err = b.db.Writer.ExecContext(ctx, `DELETE FROM states WHERE name = ?`, name)
	} else {
		_, err = b.db.Writer.ExecContext(ctx, `INSERT OR REPLACE INTO states VALUES (?, ?)`, name, body)
	}
	return err
}

// States implements store.Books.
func (b *Books) States(ctx context.Context, prefix string) (bodies [][]byte, _ error) {
	err := b.db.Each(ctx, func(rows *sql.Rows) error {
		bodies = append(bodies, nil)
		return rows.Scan(&bodies[len(bodies)-1])
	}, `SELECT body FROM states WHERE instr(name, ?) = 1 ORDER BY name`, prefix)
	return bodies, err
}

// File implements store.Books.
func (b *Books) File(ctx context.Context, name string, body []byte) (bool, error) {
	result, err := b.db.Writer.ExecContext(ctx, `INSERT INTO filings VALUES (?, ?) ON CONFLICT DO NOTHING`, name, body)
	if err != nil {
		return false, err
	}
	added, err := result.RowsAffected()
	return added > 0, err
}

// Filed implements store.Books.
func (b *Books) Filed(ctx context.Context, prefix string, visit func(string, []byte) error) error {
	return b.db.Each(ctx, func(rows *sql.Rows) error {
		var name string
		var body []byte
		if err := rows.Scan(&name, &body); err != nil {
			return err
		}
		return visit(name, body)
	}, `SELECT name, body FROM filings WHERE name >= ?1 AND name < ?1 || char(1114111) ORDER BY name`, prefix)
}

// Ping implements store.Books.
func (b *Books) Ping(ctx context.Context) error {
	var position sql.NullInt64
	return b.db.Reader.QueryRowContext(ctx, `SELECT max(position) FROM events`).Scan(&position)
}

// Close implements store.Books.
func (b *Books) Close() error {
	return errors.Join(b.db.Close(), b.lock.Unlock())
}
