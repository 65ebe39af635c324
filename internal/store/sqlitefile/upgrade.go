package sqlitefile

import (
	"context"
	"database/sql"
	"path/filepath"
	"strconv"

	"github.com/gputally/gputally/internal/store/migration"
)

// Format returns the file's format version, which is the number of migrations that it has had.
func (db *DB) Format(ctx context.Context) (int, error) { return formatOf(ctx, db.Reader) }

func formatOf(ctx context.Context, conn *sql.DB) (int, error) {
	var format int
	err := conn.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format)
	return format, err
}

// migrate sets the pragmas and applies the missing migrations, unless the format is too new. Each
// migration shares a transaction with its version number, so a crash leaves a whole format.
func (db *DB) migrate(ctx context.Context, migrations, pragmas []string) error {
	format, err := formatOf(ctx, db.Writer)
	if err != nil {
		return err
	}
	if format > len(migrations) {
		return migration.TooNew(format, len(migrations))
	}
	for _, pragma := range pragmas {
		if _, err := db.Writer.ExecContext(ctx, "PRAGMA "+pragma); err != nil {
			return err
		}
	}
	return migration.Apply(migrations, format, func(script string, newFormat int) error {
		return db.Update(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, script+"; PRAGMA user_version = "+strconv.Itoa(newFormat))
			return err
		})
	})
}

// checksummedID is the application id of a file whose pages all have room for a checksum. It spells
// "gput" in ASCII.
const checksummedID = 0x67707574

// addChecksums rebuilds a file that was made without room for checksums. If the disk lacks the space,
// the file is used as it is, and the next start tries again.
func (db *DB) addChecksums(ctx context.Context) error {
	var id int
	if err := db.Writer.QueryRowContext(ctx, "PRAGMA application_id").Scan(&id); err != nil {
		return err
	}
	if id == checksummedID {
		return nil
	}
	free, total := DiskSpace(filepath.Dir(db.path))
	if total > 0 && free < 2*fileSize(db.path) {
		return nil
	}
	defer db.tryEmptyLog()
	_, err := db.Writer.ExecContext(ctx, "VACUUM; PRAGMA application_id = "+strconv.Itoa(checksummedID))
	if IsFull(err) {
		return nil
	}
	return err
}
