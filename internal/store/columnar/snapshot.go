package columnar

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Snapshot makes a new folder hold the store in dir as it is at one instant, whether or not a
// server has it open. Files of rows never change, so they are linked where that can be done.
// It fails if any is damaged.
func Snapshot(ctx context.Context, dir, into string) (err error) {
	const tries = 10
	for range tries {
		if err = os.RemoveAll(into); err == nil {
			err = snapshotOnce(ctx, dir, into)
		}
		if !errors.As(err, new(missingFile)) {
			break
		}
	}
	if err != nil {
		return err
	}
	return Check(ctx, into)
}

// missingFile is damage only if it goes on: a merge may have just replaced the file.
type missingFile struct{ store.Damage }

func (m missingFile) Unwrap() error { return m.Damage }

func snapshotOnce(ctx context.Context, dir, into string) error {
	// Linking comes first too, so that only a file which comes and goes in between is missed.
	early, _ := fs.Glob(os.DirFS(dir), tablesDir+"/*/*.parquet") // the pattern is well formed
	linked := map[string]bool{}
	for _, name := range early {
		linked[name] = link(filepath.Join(dir, name), filepath.Join(into, name)) == nil
	}
	if err := errors.Join(os.MkdirAll(into, 0o700), sqlitefile.Copy(ctx, filepath.Join(dir, catalogFile), filepath.Join(into, catalogFile))); err != nil {
		return err
	}
	listed, err := listedFiles(ctx, into)
	for name, f := range listed {
		if !linked[name] && err == nil {
			err = linkOrCopy(filepath.Join(dir, name), filepath.Join(into, name))
			if errors.Is(err, fs.ErrNotExist) {
				err = missingFile{f.damage(f.tableName, err)}
			}
		}
	}
	for name, isLinked := range linked {
		if _, wanted := listed[name]; isLinked && !wanted && err == nil {
			err = os.Remove(filepath.Join(into, name))
		}
	}
	return err
}

func link(from, to string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.Link(from, to))
}

func linkOrCopy(from, to string) error {
	if link(from, to) == nil {
		return nil
	}
	original, err := os.Open(from)
	if err != nil {
		return err
	}
	defer original.Close()
	copied, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, original)
	return errors.Join(err, copied.Close())
}

// listedFiles returns those that a catalog has, by name, each with the name of its table.
func listedFiles(ctx context.Context, dir string) (map[string]listedFile, error) {
	listed := map[string]listedFile{}
	err := sqlitefile.Read(filepath.Join(dir, catalogFile), func(db *sqlitefile.DB) error {
		// A backup may have a catalog of the first format, which is read as it is.
		var format int
		if err := db.Reader.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format); err != nil {
			return err
		}
		checksums := "raw_checksum, hourly_checksum"
		if format == 1 {
			checksums = "0, 0"
		}
		return db.Each(ctx, func(rows *sql.Rows) error {
			p := new(stored)
			var table string
			err := rows.Scan(&p.id, &p.table, &table, &p.first, &p.last, &p.rawBytes, &p.hourlyBytes, &p.rawIntegrity.checksum, &p.hourlyIntegrity.checksum)
			for _, f := range p.files() {
				listed[f.name()] = listedFile{f, table}
			}
			return err
		}, `SELECT parts.id, table_id, definition ->> 'name', first_time, last_time, raw_bytes, hourly_bytes, `+checksums+`
			FROM parts LEFT JOIN tables ON tables.id = table_id`)
	})
	return listed, err
}

type listedFile struct {
	file
	tableName string
}

// Check reads all of a store that no server has open. Its error has a store.Damage for each file that is damaged.
func Check(ctx context.Context, dir string) error {
	if err := sqlitefile.Check(ctx, filepath.Join(dir, catalogFile)); err != nil {
		return err
	}
	listed, err := listedFiles(ctx, dir)
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		f := listed[name]
		if _, cause := checkFile(filepath.Join(dir, name), f.size(), f.integrity().checksum); cause != nil {
			err = errors.Join(err, f.damage(f.tableName, cause))
		}
	}
	return err
}
