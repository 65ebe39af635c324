package postgres

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/stored"
)

// appendBatch is how many events share their round trips.
const appendBatch = 5000

// Append implements store.Books.
func (b *Books) Append(ctx context.Context, events iter.Seq[fleet.Event], from store.Source, note *store.Note) (store.Appended, error) {
	a := appender{source: from}
	err := b.write(ctx, logLock, func(ctx context.Context, tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `SELECT (SELECT coalesce(max(version), 0) FROM versions), (SELECT coalesce(max(position), 0) FROM events),
			(SELECT coalesce(max(source), 0) + 1 FROM sources)`).Scan(&a.version, &a.position, &a.source.Number)
		if err != nil {
			return err
		}
		before := a.position
		for event := range events {
			sighting, err := stored.SightingOf(event)
			if a.ids, a.waiting = append(a.ids, event.ID), append(a.waiting, sighting); err == nil && len(a.waiting) == appendBatch {
				err = a.flush(ctx, tx)
			}
			if err != nil {
				return err
			}
		}
		if err := a.flush(ctx, tx); err != nil {
			return err
		}
		if a.position > before {
			a.Source = a.source.Number
			row := []any{a.source.Number, bytea(from.Sender), int64(from.Received), bytea(from.File)}
			if err := insert(ctx, tx, stored.Sources, [][]any{row}); err != nil {
				return err
			}
		}
		return saveNote(ctx, tx, note)
	})
	if err != nil {
		return store.Appended{}, err
	}
	return a.Appended, nil
}

type appender struct {
	store.Appended
	source            store.Source
	version, position int64 // the last ones
	ids               []string
	waiting           []stored.Sighting
}

// latestSighting passes over those that are dated in the future, which must not keep a true one out.
type latestSighting struct {
	version  int64
	observed sql.NullInt64 // null if there is none that stands for this source's
}

// horizon is the latest time that a true sighting can have.
func (a *appender) horizon() fleet.Time {
	latest := fleet.Horizon(a.source.Received)
	for i := range a.waiting {
		latest = max(latest, a.waiting[i].Observed)
	}
	return latest
}

func (a *appender) known(ctx context.Context, tx pgx.Tx) (map[[16]byte]latestSighting, error) {
	digests := make([][]byte, len(a.waiting))
	for i := range a.waiting {
		digests[i] = a.waiting[i].Digest[:]
	}
	// The lateral join holds the plan to the index, however small the table was when it was made.
	rows, _ := tx.Query(ctx, `SELECT asked, version, (SELECT max(observed) FROM events e WHERE e.version = v.version AND observed <= $2
			AND (e.source = $3 OR NOT $4 AND (SELECT file FROM sources s WHERE s.source = e.source AND s.file != '' LIMIT 1) IS NULL))
		FROM unnest($1::bytea[]) asked, LATERAL (SELECT version FROM versions WHERE digest = asked LIMIT 1) v`,
		pgx.QueryExecModeDescribeExec, digests, int64(a.horizon()), a.source.Number, a.source.File != "")
	known := map[[16]byte]latestSighting{}
	var digest []byte
	var last latestSighting
	_, err := pgx.ForEachRow(rows, []any{&digest, &last.version, &last.observed}, func() error {
		known[[16]byte(digest)] = last
		return nil
	})
	return known, err
}

func (a *appender) flush(ctx context.Context, tx pgx.Tx) error {
	known, err := a.known(ctx, tx)
	if err != nil {
		return err
	}
	var versions, events [][]any
	for i := range a.waiting {
		s := &a.waiting[i]
		last, isKnown := known[s.Digest]
		if isKnown {
			a.Known++
		} else {
			var account []byte
			if s.Account != nil {
				account = bytea(*s.Account)
			}
			a.Added, a.version, last.version = a.Added+1, a.version+1, a.version+1
			versions = append(versions, []any{a.version, bytea(a.ids[i]), s.Digest[:], account, s.Body})
		}
		if !last.observed.Valid || int64(s.Observed) > last.observed.Int64 {
			a.position, known[s.Digest] = a.position+1, latestSighting{last.version, sql.NullInt64{Int64: int64(s.Observed), Valid: true}}
			events = append(events, []any{a.position, last.version, int64(s.Observed), a.source.Number})
		}
	}
	a.ids, a.waiting = a.ids[:0], a.waiting[:0]
	if err := insert(ctx, tx, stored.Versions, versions); err != nil {
		return err
	}
	return insert(ctx, tx, stored.Events, events)
}

func insert(ctx context.Context, tx pgx.Tx, table stored.Table, rows [][]any) (err error) {
	if len(rows) > 0 {
		_, err = tx.CopyFrom(ctx, pgx.Identifier{table.Name}, table.Columns, pgx.CopyFromRows(rows))
	}
	return err
}

// eventsPage bounds what is read in vain when a visitor stops early.
const eventsPage = 20_000

// Events implements store.Books.
func (b *Books) Events(ctx context.Context, scope fleet.Scope, after int64, visit func(store.Entry) error) error {
	accounts := [][]byte{}
	for _, account := range scope.List() {
		accounts = append(accounts, bytea(account))
	}
	for count := eventsPage; count == eventsPage; {
		count = 0
		err := b.each(ctx, func(rows pgx.Rows) error {
			entry, err := stored.ScanEntry(rows)
			if err != nil {
				return err
			}
			count, after = count+1, entry.Position
			return visit(entry)
		}, `SELECT position, e.version, observed, body, e.source, sender, received, file
			FROM events e LEFT JOIN LATERAL (SELECT sender, received, file FROM sources s WHERE s.source = e.source LIMIT 1) s ON true,
			LATERAL (SELECT body FROM versions v WHERE v.version = e.version AND ($2 OR account = ANY ($3)) LIMIT 1) v
			WHERE position > $1 ORDER BY position LIMIT $4`, after, scope.All(), accounts, eventsPage)
		if err != nil {
			return err
		}
	}
	return nil
}

// Versions implements store.Books.
func (b *Books) Versions(ctx context.Context, ids []string) (events []fleet.Event, _ error) {
	digests := make([][]byte, len(ids))
	for i, id := range ids {
		sum := sha256.Sum256([]byte(id))
		digests[i] = sum[:]
	}
	err := b.each(ctx, func(rows pgx.Rows) error {
		event, err := stored.ScanVersion(rows)
		events = append(events, event)
		return err
	}, `SELECT body FROM versions WHERE sha256(id) = ANY ($1)`, pgx.QueryExecModeDescribeExec, digests)
	return events, err
}

func saveNote(ctx context.Context, tx pgx.Tx, note *store.Note) error {
	if note == nil {
		return nil
	}
	warnings, _ := json.Marshal(note.Warnings) // strings
	file, from, to := bytea(note.File), int64(note.Covers.From), int64(note.Covers.To)
	_, err := tx.Exec(ctx, `DELETE FROM notes WHERE file = $1 AND covers_from >= $2 AND covers_to <= $3`, file, from, to)
	if err == nil && len(note.Warnings) > 0 {
		_, err = tx.Exec(ctx, `INSERT INTO notes VALUES ($1, $2, $3, $4)`, file, from, to, warnings)
	}
	return err
}

// Notes implements store.Books.
func (b *Books) Notes(ctx context.Context, scope fleet.Scope) (notes []store.Note, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error {
		note, err := stored.ScanNote(rows)
		notes = append(notes, note)
		return err
	}, `SELECT file, covers_from, covers_to, warnings FROM notes WHERE $1 ORDER BY file, covers_from, covers_to`, scope.All())
	return notes, err
}
