// Package sqlite keeps the books in one SQLite file, in a data directory.
package sqlite

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	_ "modernc.org/sqlite" // the driver
)

// Each file takes the books from one format version to the next. Never edit
// one that was released: add another.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

const (
	formatFile = "FORMAT"
	lockFile   = "LOCK"
	booksFile  = "books.db"
)

// Open opens the books in dir, creating or upgrading them as needed. It leaves
// a directory of a newer format untouched.
func Open(ctx context.Context, dir string) (*Books, error) {
	names, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	migrations := make([]string, len(names))
	for i, name := range names {
		text, err := migrationFiles.ReadFile(name)
		if err != nil {
			return nil, err
		}
		migrations[i] = string(text)
	}
	books, err := open(ctx, dir, migrations)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	return books, nil
}

func open(ctx context.Context, dir string, migrations []string) (_ *Books, err error) {
	if _, err := readFormat(dir, len(migrations)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	b := &Books{lock: flock.New(filepath.Join(dir, lockFile))}
	if locked, err := b.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another gputally server is using it")
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()

	// The mark moves first, so an older release never opens half-upgraded books.
	if format, err := readFormat(dir, len(migrations)); err != nil {
		return nil, err
	} else if format < len(migrations) {
		if err := writeFormat(dir, len(migrations)); err != nil {
			return nil, err
		}
	}
	path, err := filepath.Abs(filepath.Join(dir, booksFile))
	if err != nil {
		return nil, err
	}
	address := (&url.URL{Scheme: "file", Path: path}).String() + "?_pragma=busy_timeout(10000)"
	if b.writer, err = sql.Open("sqlite", address+"&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=cache_size(-65536)&_pragma=journal_size_limit(67108864)&_txlock=immediate"); err != nil {
		return nil, err
	}
	b.writer.SetMaxOpenConns(1)
	if err := migrate(ctx, b.writer, migrations); err != nil {
		return nil, fmt.Errorf("%s: %w", booksFile, err)
	}
	b.reader, err = sql.Open("sqlite", address+"&_pragma=query_only(1)")
	return b, err
}

func tooNew(found, newest int) error {
	return fmt.Errorf("it has format %d, and this gputally reads up to %d; use a newer gputally", found, newest)
}

func readFormat(dir string, newest int) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || format < 1 {
		return 0, fmt.Errorf("%s holds %.20q, which is not a format version", formatFile, text)
	}
	if format > newest {
		return 0, tooNew(format, newest)
	}
	return format, nil
}

func writeFormat(dir string, format int) error {
	draft, err := os.Create(filepath.Join(dir, formatFile+".new"))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(draft, format)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), filepath.Join(dir, formatFile)); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// migrate applies each missing migration in a transaction of its own.
func migrate(ctx context.Context, db *sql.DB, migrations []string) error {
	var version int
	if err := db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if version > len(migrations) {
		return tooNew(version, len(migrations))
	}
	for ; version < len(migrations); version++ {
		err := inTransaction(ctx, db, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, migrations[version]+"; PRAGMA user_version = "+strconv.Itoa(version+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("upgrading to format %d: %w", version+1, err)
		}
	}
	return nil
}

func inTransaction(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback() // the first error is the one that explains
		return err
	}
	return tx.Commit()
}
