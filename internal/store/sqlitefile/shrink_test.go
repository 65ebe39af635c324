package sqlitefile

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"
)

func withFreePages(t *testing.T) (_ *DB, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file.db")
	db, err := Open(t.Context(), path, []string{`CREATE TABLE blobs (id INTEGER PRIMARY KEY, body BLOB);
		INSERT INTO blobs VALUES (1, zeroblob(10000000)), (2, zeroblob(1000000));
		DELETE FROM blobs WHERE id = 1`}, Shrinkable...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db, path
}

func TestShrinkGivesBackAllFreePagesAndKeepsTheRest(t *testing.T) {
	db, path := withFreePages(t)
	if err := db.Shrink(t.Context()); err != nil {
		t.Fatal(err)
	}
	for name, most := range map[string]int64{path: 1_100_000, path + "-wal": 0} {
		if info, err := os.Stat(name); err != nil {
			t.Error(err)
		} else if info.Size() > most {
			t.Errorf("%s has %d bytes", name, info.Size())
		}
	}
	var kept int
	err := db.Reader.QueryRowContext(t.Context(), "SELECT sum(length(body)) FROM blobs").Scan(&kept)
	if err != nil || kept != 1_000_000 {
		t.Error(kept, err)
	}
}

func TestShrinkFreesAllPagesThoughAReaderKeepsTheLog(t *testing.T) {
	db, _ := withFreePages(t)
	if _, err := db.Writer.ExecContext(t.Context(), "PRAGMA busy_timeout(0)"); err != nil {
		t.Fatal(err)
	}
	err := db.Each(t.Context(), func(*sql.Rows) error { return db.Shrink(t.Context()) }, "SELECT id FROM blobs")
	if err != nil {
		t.Fatal(err)
	}
	var free int
	if err := db.Writer.QueryRowContext(t.Context(), "PRAGMA freelist_count").Scan(&free); err != nil || free != 0 {
		t.Error(free, err)
	}
}
