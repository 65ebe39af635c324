// Package spool is a queue of rows on disk, of bounded size, that survives a crash.
package spool

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// overhead is about what a batch takes beside its content.
const overhead = 32

// Spool is safe for many writers and one reader.
type Spool struct {
	db       *sqlitefile.DB
	maxBytes int64
	writing  sync.Mutex
	rows     atomic.Int64
	bytes    atomic.Int64
	peak     int64 // bytes, since the file was last shrunk
}

// Open opens or creates the file at path.
func Open(ctx context.Context, path string, maxBytes int64) (*Spool, error) {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return nil, err
	}
	s := &Spool{maxBytes: maxBytes}
	if s.db, err = sqlitefile.Open(ctx, path, migrations, sqlitefile.Shrinkable...); err != nil {
		return nil, err
	}
	var rows, bytes, batches int64
	if err := s.db.Reader.QueryRowContext(ctx, sizes+"true").Scan(&rows, &bytes, &batches); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	s.peak = bytes + batches*overhead
	s.rows.Store(rows)
	s.bytes.Store(s.peak)
	return s, nil
}

// Put adds packed rows, and returns once they are synced. To stay within the
// bound it drops the oldest rows, and returns how many.
func (s *Spool) Put(ctx context.Context, packer *sample.Packer) (dropped int64, _ error) {
	packed := s2.Encode(nil, packer.Bytes)
	s.writing.Lock()
	defer s.writing.Unlock()
	bytes := s.bytes.Load() + int64(len(packed)) + overhead
	err := s.db.Update(ctx, func(tx *sql.Tx) error {
		for bytes > s.maxBytes {
			rows, freed, err := remove(ctx, tx, `position = (SELECT min(position) FROM batches)`)
			if err != nil {
				return err
			} else if rows == 0 {
				break
			}
			dropped, bytes = dropped+rows, bytes-freed
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO batches VALUES (NULL, ?, ?)`, packer.Rows, packed)
		return err
	})
	if err != nil {
		return 0, err
	}
	s.rows.Add(int64(packer.Rows) - dropped)
	s.bytes.Store(bytes)
	s.peak = max(s.peak, bytes)
	return dropped, nil
}

const sizes = `SELECT coalesce(sum(row_count), 0), coalesce(sum(length(packed)), 0), count(*) FROM batches WHERE `

func remove(ctx context.Context, tx *sql.Tx, where string, args ...any) (rows, bytes int64, _ error) {
	var batches int64
	err := tx.QueryRowContext(ctx, sizes+where, args...).Scan(&rows, &bytes, &batches)
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM batches WHERE `+where, args...)
	}
	return rows, bytes + batches*overhead, err
}

var errEnough = errors.New("enough")

// Peek fills a batch with the oldest rows, to about a weight. They stay in the
// spool until Remove is given the position that it returns.
func (s *Spool) Peek(ctx context.Context, into *sample.Batch, weight int) (position int64, _ error) {
	err := s.db.Each(ctx, func(rows *sql.Rows) error {
		var compressed sql.RawBytes
		if err := rows.Scan(&position, &compressed); err != nil {
			return err
		}
		packed, err := s2.Decode(nil, compressed)
		var row sample.Row
		for rest := sample.Unpack(string(packed)); err == nil && rest.More(); {
			if err = rest.Next(&row); err == nil {
				into.Add(&row)
			}
		}
		if err == nil && into.Weight >= weight {
			return errEnough
		}
		return err
	}, `SELECT position, packed FROM batches ORDER BY position`)
	if errors.Is(err, errEnough) {
		err = nil
	}
	return position, err
}

// Remove takes out all up to a position.
func (s *Spool) Remove(ctx context.Context, position int64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var rows, bytes int64
	err := s.db.Update(ctx, func(tx *sql.Tx) (err error) {
		rows, bytes, err = remove(ctx, tx, `position <= ?`, position)
		return err
	})
	if err != nil {
		return err
	}
	s.rows.Add(-rows)
	const worthShrinking = 8 << 20
	if left := s.bytes.Add(-bytes); s.peak-left >= max(worthShrinking, s.peak/2) {
		s.peak = left
		return s.db.Shrink(ctx)
	}
	return nil
}

// Size returns what waits.
func (s *Spool) Size() (rows, bytes int64) { return s.rows.Load(), s.bytes.Load() }

// Close closes the file.
func (s *Spool) Close() error { return s.db.Close() }
