// Package sqlite keeps the books in one SQLite file, in a data directory.
package sqlite

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Each file takes the books from one format version to the next. Never edit
// one that was released: add another.
//
//go:embed migrations/*.sql
var migrationFiles embed.FS

// The files of a data directory.
const (
	FormatFile = "FORMAT"
	LockFile   = "LOCK"
	BooksFile  = "books.db"
	// RestoringFile is there from the start of a restore until all is in place.
	RestoringFile = "RESTORING"
	// StagingDir is where a restore unpacks.
	StagingDir = "restore.tmp"
)

// Open opens the books in dir, creating or upgrading them as needed. It leaves
// a directory of a newer format untouched.
func Open(ctx context.Context, dir string) (*Books, error) {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return nil, err
	}
	books, err := open(ctx, dir, migrations)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	return books, nil
}

// Exists fails for a directory that has no books.
func Exists(dir string) error {
	if IsHalfRestored(dir) {
		return fmt.Errorf("data directory %s has no books: a restore into it did not finish", dir)
	}
	if _, err := os.Stat(filepath.Join(dir, BooksFile)); err != nil {
		return fmt.Errorf("data directory %s has no books: %w", dir, err)
	}
	return nil
}

// OpenExisting is Open for a directory that must have books.
func OpenExisting(ctx context.Context, dir string) (*Books, error) {
	if err := Exists(dir); err != nil {
		return nil, err
	}
	return Open(ctx, dir)
}

// Peek reads books without changing or locking them. It skips those that are not there, or are
// of a format with no states.
func Peek(ctx context.Context, dir string, read func(store.ReadOnlyBooks) error) error {
	if Exists(dir) != nil {
		return nil //nolint:nilerr // as it says
	}
	return sqlitefile.Read(filepath.Join(dir, BooksFile), func(db *sqlitefile.DB) error {
		var hasStates bool
		if err := db.Reader.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema WHERE name = 'states'`).Scan(&hasStates); err != nil {
			return fmt.Errorf("data directory %s: %s: %w", dir, BooksFile, err)
		} else if !hasStates {
			return nil
		}
		return read(&Books{db: db})
	})
}

// Snapshot copies the books in dir, as they are at one instant, into a folder that has none.
// A server may have them open.
func Snapshot(ctx context.Context, dir, into string) error {
	copied, format := filepath.Join(into, BooksFile), 0
	if err := sqlitefile.Copy(ctx, filepath.Join(dir, BooksFile), copied); err != nil {
		return err
	}
	err := sqlitefile.Read(copied, func(db *sqlitefile.DB) error {
		return db.Reader.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format)
	})
	return errors.Join(err, writeFormat(into, format))
}

// Reserve keeps other servers out of a directory whose books are elsewhere, until it is closed.
func Reserve(dir string) (io.Closer, error) {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return nil, err
	}
	lock, err := lockUsable(dir, len(migrations))
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	return lock, nil
}

// lockUsable locks a directory, unless its format is too new or a restore of it was cut short.
func lockUsable(dir string, newest int) (*flock.Flock, error) {
	if _, err := readFormat(dir, newest); err != nil {
		return nil, err
	}
	lock, err := Lock(dir)
	if err != nil {
		return nil, err
	}
	if IsHalfRestored(dir) {
		err := errors.New("a restore into it did not finish; run `gputally restore` again, or empty the directory to start with no books")
		return nil, errors.Join(err, lock.Unlock())
	}
	return lock, nil
}

// IsHalfRestored reports whether a restore into dir has begun and has not finished.
func IsHalfRestored(dir string) bool {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	return has(RestoringFile) || has(StagingDir) && !has(BooksFile)
}

// Lock makes a directory if it is not there, and keeps other servers out of it.
func Lock(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, LockFile))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another gputally server is using it")
	}
	return lock, nil
}

func open(ctx context.Context, dir string, migrations []string) (_ *Books, err error) {
	b := new(Books)
	if b.lock, err = lockUsable(dir, len(migrations)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.lock.Unlock())
		}
	}()

	path := filepath.Join(dir, BooksFile)
	format, err := readFormat(dir, len(migrations))
	if info, errBooks := os.Stat(path); format > 0 && (errors.Is(errBooks, fs.ErrNotExist) || errBooks == nil && info.Size() == 0) {
		err = fmt.Errorf("%s is missing or empty; restore a backup, or remove %s to start with no books", BooksFile, FormatFile)
	}
	if err == nil {
		err = sqlitefile.Check(ctx, path)
	}
	// The mark moves first, so an older release never opens half-upgraded books.
	if err == nil && format > 0 && format < len(migrations) {
		err = writeFormat(dir, len(migrations))
	}
	if err == nil {
		b.db, err = sqlitefile.Open(ctx, path, migrations, "cache_size(-65536)")
	}
	if err == nil && format == 0 { // and for new books last, since it vouches that they are there
		if err = writeFormat(dir, len(migrations)); err != nil {
			err = errors.Join(err, b.db.Close())
		}
	}
	return b, err
}

func readFormat(dir string, newest int) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, FormatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || format < 1 {
		return 0, fmt.Errorf("%s holds %.20q, which is not a format version", FormatFile, text)
	}
	if format > newest {
		return 0, migration.TooNew(format, newest)
	}
	return format, nil
}

func writeFormat(dir string, format int) error {
	draft, err := os.OpenFile(filepath.Join(dir, FormatFile+".new"), os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(draft, format)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), filepath.Join(dir, FormatFile)); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
