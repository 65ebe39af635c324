package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"

	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/sqlitefile"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/stored"
)

// Books implements store.Books, with one connection that writes.
type Books struct {
	db   *sqlitefile.DB
	lock *flock.Flock
}

// Append implements store.Books.
func (b *Books) Append(ctx context.Context, events iter.Seq[fleet.Event], note *store.Note) (store.Appended, error) {
	var appended store.Appended
	err := b.db.Update(ctx, func(tx *sql.Tx) error {
		a, err := newAppender(ctx, tx)
		if err != nil {
			return err
		}
		// The transaction ends when ctx does. Giving each statement ctx as well
		// would start a goroutine for each.
		quiet := context.WithoutCancel(ctx)
		for event := range events {
			if err := a.add(quiet, event, &appended); err != nil {
				return err
			}
		}
		return saveNote(ctx, tx, note)
	})
	if err != nil {
		return store.Appended{}, err
	}
	return appended, nil
}

// appender's statements are closed with their transaction.
type appender struct{ addVersion, addEvent, addSighting *sql.Stmt }

func newAppender(ctx context.Context, tx *sql.Tx) (a appender, err error) {
	prepare := func(query string) *sql.Stmt {
		statement, failure := tx.PrepareContext(ctx, query)
		err = errors.Join(err, failure)
		return statement
	}
	a.addVersion = prepare(`INSERT INTO versions (id, digest, account, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`)
	a.addSighting = prepare(`INSERT INTO events (version, observed) SELECT version, ?3 FROM versions v WHERE id = ?1 AND digest = ?2
		AND NOT EXISTS (SELECT 1 FROM events e WHERE e.version = v.version AND observed >= ?3)`)
	a.addEvent = prepare(`INSERT INTO events (version, observed) VALUES (?, ?)`)
	return a, err
}

func (a appender) add(ctx context.Context, event fleet.Event, count *store.Appended) error {
	s, err := stored.SightingOf(event)
	if err != nil {
		return err
	}
	digest, observed := s.Digest[:], s.Observed
	result, err := a.addVersion.ExecContext(ctx, event.ID, digest, s.Account, string(s.Body))
	if err != nil {
		return err
	}
	version, errVersion := result.LastInsertId()
	added, errAdded := result.RowsAffected()
	if err := errors.Join(errVersion, errAdded); err != nil {
		return err
	}
	if added == 0 {
		count.Known++
		_, err = a.addSighting.ExecContext(ctx, event.ID, digest, int64(observed))
		return err
	}
	count.Added++
	_, err = a.addEvent.ExecContext(ctx, version, int64(observed))
	return err
}

// Events implements store.Books.
func (b *Books) Events(ctx context.Context, scope fleet.Scope, after int64, visit func(store.Entry) error) error {
	accounts, err := json.Marshal(append([]string{}, scope.List()...))
	if err != nil {
		return err
	}
	return b.db.Each(ctx, func(rows *sql.Rows) error {
		entry, err := stored.ScanEntry(rows)
		if err != nil {
			return err
		}
		return visit(entry)
	}, `SELECT position, version, observed, body FROM events CROSS JOIN versions USING (version)
		WHERE position > ? AND (? OR account IN (SELECT value FROM json_each(?))) ORDER BY position`, after, scope.All(), string(accounts))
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
