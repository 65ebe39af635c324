package columnar

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// Snapshot copies the store in dir, as it is at one instant, into a new folder. A server may have the
// store open meanwhile. Parquet files never change, so they are hard-linked where that is possible.
// Snapshot fails if any file is damaged.
func Snapshot(ctx context.Context, dir, into string) error {
	const maxTries = 10
	for try := 1; ; try++ {
		err := trySnapshot(ctx, dir, into)
		if err == nil {
			return Check(ctx, into)
		}
		if try == maxTries || !errors.As(err, new(missingFile)) {
			return err
		}
	}
}

// missingFile is the error for a listed file that does not exist. A merge may just have replaced it, so it
// counts as damage only if it happens on every try.
type missingFile struct{ store.Damage }

func (m missingFile) Unwrap() error { return m.Damage }

func trySnapshot(ctx context.Context, dir, into string) error {
	if err := os.RemoveAll(into); err != nil {
		return err
	}
	if err := os.MkdirAll(into, 0o700); err != nil {
		return err
	}
	// Files are linked both before and after the catalog is copied. That way, the only file that can be
	// missed is one that is both created and deleted in between.
	linked := linkExistingFiles(dir, into)
	if err := sqlitefile.Copy(ctx, filepath.Join(dir, catalogFile), filepath.Join(into, catalogFile)); err != nil {
		return err
	}
	listed, err := listedFiles(ctx, into)
	if err != nil {
		return err
	}

	for name, f := range listed {
		if linked[name] {
			continue
		}
		err := linkOrCopy(filepath.Join(dir, name), filepath.Join(into, name))
		if errors.Is(err, fs.ErrNotExist) {
			return missingFile{f.describeDamage(f.tableName, err)}
		}
		if err != nil {
			return err
		}
	}
	for name := range linked {
		if _, ok := listed[name]; ok {
			continue
		}
		if err := os.Remove(filepath.Join(into, name)); err != nil {
			return err
		}
	}
	return nil
}

// linkExistingFiles links as many of the Parquet files as it can, and returns their names.
func linkExistingFiles(dir, into string) map[string]bool {
	names, _ := fs.Glob(os.DirFS(dir), tablesDir+"/*/*.parquet") // Only a malformed pattern is an error.
	linked := map[string]bool{}
	for _, name := range names {
		if link(filepath.Join(dir, name), filepath.Join(into, name)) == nil {
			linked[name] = true
		}
	}
	return linked
}

type listedFile struct {
	file
	tableName string
}

// listedFiles returns, by name, the files that the catalog in dir lists. It does not change the catalog.
func listedFiles(ctx context.Context, dir string) (map[string]listedFile, error) {
	listed := map[string]listedFile{}
	scanPart := func(rows *sql.Rows) error {
		p := &storedPart{}
		var tableName string
		err := rows.Scan(&p.id, &p.tableID, &tableName, &p.first, &p.last, &p.rawBytes, &p.hourlyBytes,
			&p.rawIntegrity.checksum, &p.hourlyIntegrity.checksum)
		if err != nil {
			return err
		}
		for _, f := range p.files() {
			listed[f.name()] = listedFile{file: f, tableName: tableName}
		}
		return nil
	}
	err := sqlitefile.Read(filepath.Join(dir, catalogFile), func(db *sqlitefile.DB) error {
		format, err := db.Format(ctx)
		if err != nil {
			return err
		}
		checksums := "raw_checksum, hourly_checksum"
		if format == 1 { // A backup may have a catalog from before there were checksums.
			checksums = "0, 0"
		}
		return db.Each(ctx, scanPart, `SELECT parts.id, table_id, definition ->> 'name', first_time, last_time,
			raw_bytes, hourly_bytes, `+checksums+` FROM parts LEFT JOIN tables ON tables.id = table_id`)
	})
	return listed, err
}

// Check reads all of a store that no server has open. Its error has a store.Damage for each damaged file.
func Check(ctx context.Context, dir string) error {
	if err := sqlitefile.Check(ctx, filepath.Join(dir, catalogFile)); err != nil {
		return err
	}
	listed, err := listedFiles(ctx, dir)
	errs := []error{err}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		f := listed[name]
		if _, err := checkFile(filepath.Join(dir, name), f.size(), f.integrity().checksum); err != nil {
			errs = append(errs, f.describeDamage(f.tableName, err))
		}
	}
	return errors.Join(errs...)
}
