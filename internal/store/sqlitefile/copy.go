package sqlitefile

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

const busyTimeout = "busy_timeout(10000)"

// prepare does what must come before any connection to a file, and returns its address.
func prepare(path string) (string, error) {
	registerVFS()
	if err := checkLog(path); err != nil {
		return "", err
	}
	path, err := filepath.Abs(path)
	return (&url.URL{Scheme: "file", Path: path}).String() + "?vfs=" + vfsName + "&_pragma=" + busyTimeout, err
}

// Read opens a file that exists so that nothing can change it. A server may have it open.
func Read(path string, work func(*DB) error) error {
	address, err := prepare(path)
	if err != nil {
		return err
	}
	reader, err := sql.Open("sqlite", address+"&mode=ro")
	if err != nil {
		return err
	}
	return errors.Join(work(&DB{Reader: reader}), reader.Close())
}

// Copy writes a file as it is at one instant to a new one.
func Copy(ctx context.Context, from, to string) error {
	to, err := filepath.Abs(to) // so that it is not taken for a URL
	if err != nil {
		return err
	}
	return Read(from, func(db *DB) error {
		if _, err := db.Reader.ExecContext(ctx, "VACUUM INTO ?", to); err != nil {
			return fmt.Errorf("copying %s: %w", filepath.Base(from), err)
		}
		return nil
	})
}

// Check reads every page of a file, if there is one, and refuses it if their structure is broken.
func Check(ctx context.Context, path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // opening it makes it, or says what is wrong
	}
	var verdict string
	err := Read(path, func(db *DB) error { return db.Reader.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&verdict) })
	if hasCode(err, codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB) {
		verdict = err.Error()
	} else if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	if verdict != "ok" {
		return fmt.Errorf("%s is damaged, and was left as it is; restore a backup. SQLite says: %.200q", filepath.Base(path), verdict)
	}
	return nil
}

func hasCode(err error, wanted ...int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains(wanted, failure.Code()&0xff)
}
