// Package sqlitefile opens SQLite files whose commits survive a crash and whose
// pages are checked when they are read, and brings their format up to date.
package sqlitefile

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/gputally/gputally/internal/store/migration"
)

// DB is one file, with one connection that writes and any number that read.
type DB struct {
	Writer, Reader *sql.DB

	path       string
	emptying   atomic.Bool // is set while the log is being emptied in the background
	closing    chan struct{}
	closeOnce  sync.Once
	background sync.WaitGroup
}

// Shrinkable suits a file whose rows are large and short-lived. It is a list of
// pragmas for Open, and has effect when the file is created.
var Shrinkable = []string{"page_size(16384)", "auto_vacuum(INCREMENTAL)"}

// Open creates or upgrades the file at path. Only its owner can read it from then on.
func Open(ctx context.Context, path string, migrations []string, pragmas ...string) (*DB, error) {
	address, err := prepare(path)
	if err != nil {
		return nil, err
	}
	if err := keepPrivate(path); err != nil {
		return nil, err
	}
	db := &DB{path: path, closing: make(chan struct{})}
	if db.Writer, err = sql.Open("sqlite", address+"&_pragma=synchronous(FULL)&_pragma=journal_size_limit(67108864)&_txlock=immediate"); err != nil {
		return nil, err
	}
	db.Writer.SetMaxOpenConns(1)
	db.tryEmptyLog() // a crash may have left one that fills the disk

	err = db.migrate(ctx, migrations, append(pragmas, "journal_mode(WAL)"))
	if err == nil {
		err = db.addChecksums(ctx)
	}
	if err == nil {
		db.Reader, err = sql.Open("sqlite", address+"&_pragma=query_only(1)")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", filepath.Base(path), err), db.Writer.Close())
	}
	return db, nil
}

// keepPrivate creates the file if it is not there. SQLite gives its log and index the same mode.
func keepPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		return file.Close()
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		// Only its owner can change a file's mode, and that is someone else's choice to make.
		err := os.Chmod(path+suffix, 0o600)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// checksummed is the application id of a file whose pages all have room for a checksum.
const checksummed = 0x67707574

// addChecksums rebuilds a file that was made without them. If the disk lacks the room, the file
// is used as it is, and the next start tries again.
func (db *DB) addChecksums(ctx context.Context) error {
	var id int
	if err := db.Writer.QueryRowContext(ctx, "PRAGMA application_id").Scan(&id); err != nil || id == checksummed {
		return err
	}
	if free, total := DiskSpace(filepath.Dir(db.path)); total > 0 && free < 2*sizeOf(db.path) {
		return nil
	}
	defer db.tryEmptyLog()
	_, err := db.Writer.ExecContext(ctx, "VACUUM; PRAGMA application_id = "+strconv.Itoa(checksummed))
	if IsFull(err) {
		return nil
	}
	return err
}

// migrate applies each missing migration in a transaction of its own.
func (db *DB) migrate(ctx context.Context, migrations, pragmas []string) error {
	var version int
	if err := db.Writer.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if version > len(migrations) {
		return migration.TooNew(version, len(migrations))
	}
	for _, pragma := range pragmas {
		if _, err := db.Writer.ExecContext(ctx, "PRAGMA "+pragma); err != nil {
			return err
		}
	}
	for ; version < len(migrations); version++ {
		err := db.Update(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, migrations[version]+"; PRAGMA user_version = "+strconv.Itoa(version+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("upgrading to format %d: %w", version+1, err)
		}
	}
	return nil
}

// Update does work all or nothing. If that fills the disk, the room is given back.
func (db *DB) Update(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := db.Writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err = work(tx); err == nil {
		err = tx.Commit()
	} else {
		_ = tx.Rollback() // the first error is the one that explains
	}
	if IsFull(err) && db.Reader != nil {
		db.EmptyLog()
	}
	return err
}

// Each calls scan for each row of a query.
func (db *DB) Each(ctx context.Context, scan func(*sql.Rows) error, query string, args ...any) error {
	rows, err := db.Reader.QueryContext(ctx, query, args...)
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
}

// Close closes every connection.
func (db *DB) Close() error {
	db.closeOnce.Do(func() { close(db.closing) })
	db.background.Wait()
	return errors.Join(db.Reader.Close(), db.Writer.Close())
}
