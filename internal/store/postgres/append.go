package postgres

import (
	"context"
	"database/sql"
	"encoding/json"
	"iter"

	"github.com/jackc/pgx/v5"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/stored"
)

// appendBatch is how many events are looked up and inserted together, to save round trips.
const appendBatch = 5000

// Append implements store.Books.
func (b *Books) Append(
	ctx context.Context, events iter.Seq[fleet.Event], from store.Source, note *store.Note,
) (store.Appended, error) {
	a := appender{source: from}
	err := b.write(ctx, logLock, func(ctx context.Context, tx pgx.Tx) error {
		if err := a.addAll(ctx, tx, events); err != nil {
			return err
		}
		return saveNote(ctx, tx, note)
	})
	if err != nil {
		return store.Appended{}, err
	}
	return a.result, nil
}

// appender holds the state of one Append. The log's lock is held, so it numbers the rows itself.
type appender struct {
	source                    store.Source
	result                    store.Appended
	lastVersion, lastPosition int64
	batch                     []batchedEvent
}

type batchedEvent struct {
	id string
	stored.Observation
}

func (a *appender) addAll(ctx context.Context, tx pgx.Tx, events iter.Seq[fleet.Event]) error {
	const readCounters = `SELECT
		(SELECT coalesce(max(version), 0) FROM versions),
		(SELECT coalesce(max(position), 0) FROM events),
		(SELECT coalesce(max(source), 0) + 1 FROM sources)`
	if err := tx.QueryRow(ctx, readCounters).Scan(&a.lastVersion, &a.lastPosition, &a.source.Number); err != nil {
		return err
	}
	positionBefore := a.lastPosition

	for event := range events {
		observation, err := stored.ObservationOf(event)
		if err != nil {
			return err
		}
		a.batch = append(a.batch, batchedEvent{id: event.ID, Observation: observation})
		if len(a.batch) == appendBatch {
			if err := a.flush(ctx, tx); err != nil {
				return err
			}
		}
	}
	if err := a.flush(ctx, tx); err != nil {
		return err
	}

	if a.lastPosition == positionBefore {
		return nil // Nothing was logged, so there is no source to record.
	}
	a.result.Source = a.source.Number
	row := []any{a.source.Number, bytea(a.source.Sender), int64(a.source.Received), bytea(a.source.File)}
	return insert(ctx, tx, stored.Sources, [][]any{row})
}

// knownVersion is an event content that the log already has.
type knownVersion struct {
	version int64
	// lastObserved is the latest observation that makes an earlier one from this source redundant. It
	// is null if there is none.
	lastObserved sql.NullInt64
}

// knownVersionsSQL looks versions up by digest. Its arguments are 1 the digests, 2 the horizon, 3 the
// source, and 4 whether this is an import.
//
// Entries past the horizon are ignored: one that is dated in the future is wrong, and must not keep a
// true one out. So are entries of another source if either is an import, because an import can be
// withdrawn. The lateral join holds the plan to the index, however small the table was when it was made.
const knownVersionsSQL = `
	SELECT asked, version, (
		SELECT max(observed) FROM events e
		WHERE e.version = v.version AND observed <= $2 AND (
			e.source = $3
			OR NOT $4 AND (SELECT file FROM sources s WHERE s.source = e.source AND s.file != '' LIMIT 1) IS NULL))
	FROM unnest($1::bytea[]) asked, LATERAL (SELECT version FROM versions WHERE digest = asked LIMIT 1) v`

// lookUpBatch returns the versions of the batch that the log already has.
func (a *appender) lookUpBatch(ctx context.Context, tx pgx.Tx) (map[stored.Digest]knownVersion, error) {
	digests := make([][]byte, len(a.batch))
	// The horizon covers the batch's own times, so that sending a future-dated event again logs nothing.
	horizon := fleet.Horizon(a.source.Received)
	for i := range a.batch {
		digests[i] = a.batch[i].Digest[:]
		horizon = max(horizon, a.batch[i].Observed)
	}
	isImport := a.source.File != ""
	rows, err := tx.Query(ctx, knownVersionsSQL, pgx.QueryExecModeDescribeExec,
		digests, int64(horizon), a.source.Number, isImport)
	if err != nil {
		return nil, err
	}

	known := map[stored.Digest]knownVersion{}
	var digest []byte
	var found knownVersion
	_, err = pgx.ForEachRow(rows, []any{&digest, &found.version, &found.lastObserved}, func() error {
		known[stored.Digest(digest)] = found
		return nil
	})
	return known, err
}

// flush inserts the batch's new versions, and logs each event that was observed later than before.
func (a *appender) flush(ctx context.Context, tx pgx.Tx) error {
	known, err := a.lookUpBatch(ctx, tx)
	if err != nil {
		return err
	}
	var versionRows, eventRows [][]any
	for i := range a.batch {
		event := &a.batch[i]
		found, isKnown := known[event.Digest]
		if isKnown {
			a.result.Known++
		} else {
			a.result.Added++
			a.lastVersion++
			found.version = a.lastVersion
			versionRows = append(versionRows, event.versionRow(found.version))
		}

		observed := int64(event.Observed)
		if found.lastObserved.Valid && observed <= found.lastObserved.Int64 {
			continue
		}
		found.lastObserved = sql.NullInt64{Int64: observed, Valid: true}
		known[event.Digest] = found
		a.lastPosition++
		eventRows = append(eventRows, []any{a.lastPosition, found.version, observed, a.source.Number})
	}
	a.batch = a.batch[:0]
	if err := insert(ctx, tx, stored.Versions, versionRows); err != nil {
		return err
	}
	return insert(ctx, tx, stored.Events, eventRows)
}

func (e *batchedEvent) versionRow(version int64) []any {
	var account []byte
	if e.Account != nil {
		account = bytea(*e.Account)
	}
	return []any{version, bytea(e.id), e.Digest[:], account, e.Body}
}

func insert(ctx context.Context, tx pgx.Tx, table stored.Table, rows [][]any) error {
	if len(rows) == 0 {
		return nil
	}
	_, err := tx.CopyFrom(ctx, pgx.Identifier{table.Name}, table.Columns, pgx.CopyFromRows(rows))
	return err
}

// saveNote replaces the notes of the same file name whose time the new note covers.
func saveNote(ctx context.Context, tx pgx.Tx, note *store.Note) error {
	if note == nil {
		return nil
	}
	file := bytea(note.File)
	from, to := int64(note.Covers.From), int64(note.Covers.To)
	const deleteCovered = `DELETE FROM notes WHERE file = $1 AND covers_from >= $2 AND covers_to <= $3`
	if _, err := tx.Exec(ctx, deleteCovered, file, from, to); err != nil {
		return err
	}
	if len(note.Warnings) == 0 {
		return nil
	}
	warnings, err := json.Marshal(note.Warnings)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `INSERT INTO notes VALUES ($1, $2, $3, $4)`, file, from, to, warnings)
	return err
}
