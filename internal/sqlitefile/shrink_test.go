package sqlitefile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestShrinkGivesBackAllFreePagesAndKeepsTheRest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file.db")
	db, err := Open(t.Context(), path, []string{`CREATE TABLE blobs (id INTEGER PRIMARY KEY, body BLOB);
		INSERT INTO blobs VALUES (1, zeroblob(10000000)), (2, zeroblob(1000000));
		DELETE FROM blobs WHERE id = 1`}, Shrinkable...)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = db.Close() }()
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
	if err := db.Reader.QueryRowContext(t.Context(), "SELECT sum(length(body)) FROM blobs").Scan(&kept); err != nil || kept != 1_000_000 {
		t.Error(kept, err)
	}
}
