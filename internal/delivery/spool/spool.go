// Package spool is a queue of rows on disk that survives a crash. Its size is bounded: when it is full, it drops its
// oldest rows. Rows are stored in batches, each of which is one compressed row of a SQLite table.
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

// batchOverhead is about how many bytes a batch takes beside its content.
const batchOverhead = 32

// Spool is safe for many writers and one reader.
type Spool struct {
	db       *sqlitefile.DB
	maxBytes int64
	writing  sync.Mutex
	rows     atomic.Int64
	bytes    atomic.Int64
	// peakBytes is the most that the spool has held since its file was last shrunk.
	peakBytes int64
}

// Open opens or creates the spool in the file at path.
func Open(ctx context.Context, path string, maxBytes int64) (*Spool, error) {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return nil, err
	}
	db, err := sqlitefile.Open(ctx, path, migrations, sqlitefile.Shrinkable...)
	if err != nil {
		return nil, err
	}
	total, err := scanSize(db.Reader.QueryRowContext(ctx, selectSize))
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	s := &Spool{db: db, maxBytes: maxBytes, peakBytes: total.bytes}
	s.rows.Store(total.rows)
	s.bytes.Store(total.bytes)
	return s, nil
}

// size is how much some batches hold.
type size struct{ rows, bytes int64 }

const selectSize = `SELECT coalesce(sum(row_count), 0), coalesce(sum(length(packed)), 0), count(*) FROM batches`

// scanSize reads the answer to selectSize.
func scanSize(row *sql.Row) (size, error) {
	var rows, contentBytes, batches int64
	err := row.Scan(&rows, &contentBytes, &batches)
	return size{rows: rows, bytes: contentBytes + batches*batchOverhead}, err
}

// deleteBatches deletes the batches that meet a condition, and returns how much they held.
func deleteBatches(ctx context.Context, tx *sql.Tx, condition string, args ...any) (size, error) {
	deleted, err := scanSize(tx.QueryRowContext(ctx, selectSize+` WHERE `+condition, args...))
	if err != nil {
		return size{}, err
	}
	_, err = tx.ExecContext(ctx, `DELETE FROM batches WHERE `+condition, args...)
	return deleted, err
}

// Put adds packed rows as one batch, and returns once they are synced. To stay within its bound it drops the oldest
// rows, and returns how many.
func (s *Spool) Put(ctx context.Context, packer *sample.Packer) (dropped int64, err error) {
	compressed := s2.Encode(nil, packer.Bytes)
	s.writing.Lock()
	defer s.writing.Unlock()
	bytes := s.bytes.Load() + int64(len(compressed)) + batchOverhead
	err = s.db.Update(ctx, func(tx *sql.Tx) error {
		for bytes > s.maxBytes {
			oldest, err := deleteBatches(ctx, tx, `position = (SELECT min(position) FROM batches)`)
			if err != nil {
				return err
			}
			if oldest.rows == 0 {
				break // The new batch alone is over the bound, and is kept anyway.
			}
			dropped += oldest.rows
			bytes -= oldest.bytes
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO batches VALUES (NULL, ?, ?)`, packer.Rows, compressed)
		return err
	})
	if err != nil {
		return 0, err
	}
	s.rows.Add(int64(packer.Rows) - dropped)
	s.bytes.Store(bytes)
	s.peakBytes = max(s.peakBytes, bytes)
	return dropped, nil
}

// errEnoughRows stops Peek's query early.
var errEnoughRows = errors.New("enough rows")

// Peek adds the oldest rows to a batch, until the batch reaches about a given weight. The rows stay in the spool
// until Remove is given the position that Peek returns.
func (s *Spool) Peek(ctx context.Context, into *sample.Batch, weight int) (position int64, err error) {
	err = s.db.Each(ctx, func(rows *sql.Rows) error {
		var compressed sql.RawBytes
		if err := rows.Scan(&position, &compressed); err != nil {
			return err
		}
		if err := unpack(compressed, into); err != nil {
			return err
		}
		if into.MemorySize >= weight {
			return errEnoughRows
		}
		return nil
	}, `SELECT position, packed FROM batches ORDER BY position`)
	if errors.Is(err, errEnoughRows) {
		return position, nil
	}
	return position, err
}

func unpack(compressed []byte, into *sample.Batch) error {
	packed, err := s2.Decode(nil, compressed)
	if err != nil {
		return err
	}
	var row sample.Row
	unpacker := sample.Unpack(string(packed))
	for unpacker.More() {
		if err := unpacker.Next(&row); err != nil {
			return err
		}
		into.Add(&row)
	}
	return nil
}

// Remove deletes the rows up to and including a position. After a backlog, it gives the disk space back.
func (s *Spool) Remove(ctx context.Context, position int64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var removed size
	err := s.db.Update(ctx, func(tx *sql.Tx) (err error) {
		removed, err = deleteBatches(ctx, tx, `position <= ?`, position)
		return err
	})
	if err != nil {
		return err
	}
	s.rows.Add(-removed.rows)
	bytesLeft := s.bytes.Add(-removed.bytes)

	const minShrinkBytes = 8 << 20
	unusedBytes := s.peakBytes - bytesLeft
	if unusedBytes < max(minShrinkBytes, s.peakBytes/2) {
		return nil
	}
	s.peakBytes = bytesLeft
	return s.db.Shrink(ctx)
}

// Size returns how much is waiting.
func (s *Spool) Size() (rows, bytes int64) { return s.rows.Load(), s.bytes.Load() }

// Close closes the file.
func (s *Spool) Close() error { return s.db.Close() }
