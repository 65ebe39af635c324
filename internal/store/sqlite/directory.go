package sqlite

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/store/migration"
)

// The files of a data directory.
const (
	// FormatFile holds the format version, so that a directory can be refused without opening its books.
	FormatFile = "FORMAT"
	LockFile   = "LOCK"
	BooksFile  = "books.db"
	// RestoringFile exists from the start of a restore until everything is in place.
	RestoringFile = "RESTORING"
	// StagingDir is where a restore unpacks its backup.
	StagingDir = "restore.tmp"
)

// CheckExists returns an error if a directory has no books.
func CheckExists(dir string) error {
	if IsHalfRestored(dir) {
		return fmt.Errorf("data directory %s has no books: a restore into it did not finish", dir)
	}
	if _, err := os.Stat(filepath.Join(dir, BooksFile)); err != nil {
		return fmt.Errorf("data directory %s has no books: %w", dir, err)
	}
	return nil
}

// IsHalfRestored reports whether a restore into dir has begun and has not finished.
func IsHalfRestored(dir string) bool {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	return has(RestoringFile) || (has(StagingDir) && !has(BooksFile))
}

// Reserve locks a data directory whose books are elsewhere, such as in PostgreSQL. Other servers are
// kept out until the result is closed.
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

var errHalfRestored = errors.New("a restore into it did not finish; " +
	"run `gputally restore` again, or empty the directory to start with no books")

// lockUsable locks a directory, unless its format is too new or a restore into it was cut short.
func lockUsable(dir string, newestFormat int) (*flock.Flock, error) {
	if _, err := readFormat(dir, newestFormat); err != nil {
		return nil, err
	}
	lock, err := Lock(dir)
	if err != nil {
		return nil, err
	}
	if IsHalfRestored(dir) {
		return nil, errors.Join(errHalfRestored, lock.Unlock())
	}
	return lock, nil
}

// Lock creates a directory if it does not exist, and keeps other servers out of it.
func Lock(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, LockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, errors.New("another gputally server is using it")
	}
	return lock, nil
}

// readFormat returns the directory's format version, or 0 if it has none yet.
func readFormat(dir string, newest int) (int, error) {
	text, err := os.ReadFile(filepath.Join(dir, FormatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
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

// writeFormat replaces the FORMAT file in a way that leaves the old or the new one after a crash.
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
