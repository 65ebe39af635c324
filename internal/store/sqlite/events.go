package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
	"github.com/gputally/gputally/internal/store/stored"
)

// largeAppend is how many events are written between two looks at the free disk.
const largeAppend = 2000

// Append implements store.Books.
func (b *Books) Append(ctx context.Context, events iter.Seq[fleet.Event], from store.Source, note *store.Note) (store.Appended, error) {
	var a *appender
	count := 0
	err := b.db.Update(ctx, func(tx *sql.Tx) (err error) {
		if a, err = newAppender(ctx, tx, from); err != nil {
			return err
		}
		// The transaction ends when ctx does. Giving each statement ctx as well
		// would start a goroutine for each.
		quiet := context.WithoutCancel(ctx)
		for event := range events {
			err := a.add(quiet, event)
			count++
			if err == nil && count%largeAppend == 0 {
				err = b.db.CheckRoom(ctx, tx)
			}
			if err != nil {
				return err
			}
		}
		if err := a.saveSource(ctx, tx); err != nil {
			return err
		}
		if err := saveNote(ctx, tx, note); err != nil || count < largeAppend {
			return err
		}
		return b.db.CheckRoom(ctx, tx)
	})
	if count >= largeAppend {
		b.db.EmptyLog()
	}
	if sqlitefile.IsFull(err) {
		return store.Appended{}, fmt.Errorf("%w (%w)", store.ErrFull, err)
	}
	if err != nil {
		return store.Appended{}, err
	}
	return a.Appended, nil
}

// appender's statements are closed with their transaction.
type appender struct {
	store.Appended
	source store.Source
	logged bool // is set once the log has a new entry

	addVersion, addEvent, addSighting *sql.Stmt
}

func newAppender(ctx context.Context, tx *sql.Tx, from store.Source) (*appender, error) {
	a := &appender{source: from}
	err := tx.QueryRowContext(ctx, `SELECT coalesce(max(source), 0) + 1 FROM sources`).Scan(&a.source.Number)
	prepare := func(query string) *sql.Stmt {
		statement, failure := tx.PrepareContext(ctx, query)
		err = errors.Join(err, failure)
		return statement
	}
	a.addVersion = prepare(`INSERT INTO versions (id, digest, account, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`)
	a.addEvent = prepare(`INSERT INTO events (version, observed, source) VALUES (?, ?, ?)`)
	// A sighting that is dated in the future is wrong, and must not keep a true one out.
	a.addSighting = prepare(`INSERT INTO events (version, observed, source) SELECT version, ?3, ?4 FROM versions v WHERE id = ?1 AND digest = ?2
		AND NOT EXISTS (SELECT 1 FROM events e WHERE e.version = v.version AND observed BETWEEN ?3 AND max(?3, ?5)
			AND (e.source = ?4 OR NOT ?6 AND NOT EXISTS (SELECT 1 FROM sources s WHERE s.source = e.source AND s.file != '')))`)
	return a, err
}

func (a *appender) add(ctx context.Context, event fleet.Event) error {
	s, err := stored.SightingOf(event)
	if err != nil {
		return err
	}
	result, err := a.addVersion.ExecContext(ctx, event.ID, s.Digest[:], s.Account, string(s.Body))
	if err != nil {
		return err
	}
	version, errVersion := result.LastInsertId()
	added, errAdded := result.RowsAffected()
	if err := errors.Join(errVersion, errAdded); err != nil {
		return err
	}

	if added == 0 {
		a.Known++
		horizon := fleet.Horizon(a.source.Received)
		result, err = a.addSighting.ExecContext(ctx, event.ID, s.Digest[:], int64(s.Observed), a.source.Number, int64(horizon), a.source.File != "")
	} else {
		a.Added++
		result, err = a.addEvent.ExecContext(ctx, version, int64(s.Observed), a.source.Number)
	}
	if err != nil {
		return err
	}
	logged, err := result.RowsAffected()
	a.logged = a.logged || logged > 0
	return err
}

func (a *appender) saveSource(ctx context.Context, tx *sql.Tx) error {
	if !a.logged {
		return nil
	}
	s := a.source
	a.Source = s.Number
	_, err := tx.ExecContext(ctx, `INSERT INTO sources VALUES (?, ?, ?, ?)`, s.Number, s.Sender, int64(s.Received), s.File)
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
	}, `SELECT position, version, observed, body, source, sender, received, file
		FROM events CROSS JOIN versions USING (version) LEFT JOIN sources USING (source)
		WHERE position > ? AND (? OR account IN (SELECT value FROM json_each(?))) ORDER BY position`, after, scope.All(), string(accounts))
}

// Versions implements store.Books.
func (b *Books) Versions(ctx context.Context, ids []string) (events []fleet.Event, _ error) {
	list, err := json.Marshal(append([]string{}, ids...))
	if err != nil {
		return nil, err
	}
	err = b.db.Each(ctx, func(rows *sql.Rows) error {
		event, err := stored.ScanVersion(rows)
		events = append(events, event)
		return err
	}, `SELECT body FROM versions WHERE id IN (SELECT value FROM json_each(?))`, string(list))
	return events, err
}
