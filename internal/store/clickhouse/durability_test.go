//go:build integration

package clickhouse

import (
	"testing"

	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
)

// syncsOf returns how many files ClickHouse itself counts as synced so far.
func syncsOf(t *testing.T, s *Store) (count uint64) {
	t.Helper()
	const query = "SELECT sum(value) FROM system.events WHERE event = 'FileSync'"
	if err := s.queryRow(t.Context(), s.all[0], query, &count); err != nil {
		t.Fatal(err)
	}
	return count
}

// It is not parallel, since the count is of the whole engine.
func TestWritesAndMergesAreSyncedInTablesThatWereMadeWithout(t *testing.T) {
	url := chtest.StartCurrent(t).URL()
	first := storeAt(t, url)
	first.Must(write(first, forty(0)))
	old := engine(first)
	for _, table := range []string{"journal", "catalog", "formats"} {
		reset := "ALTER TABLE " + table + " RESET SETTING fsync_after_insert, min_rows_to_fsync_after_merge"
		first.Must(old.exec(t.Context(), old.all[0], reset))
	}
	if tables, err := old.unsyncedTables(t.Context(), old.all[0]); err != nil || len(tables) != 3 {
		t.Fatal(tables, err)
	}

	second := storeAt(t, url)
	s := engine(second)
	if tables, err := s.unsyncedTables(t.Context(), s.all[0]); err != nil || len(tables) > 0 {
		t.Fatal(tables, err)
	}
	before := syncsOf(t, s)
	second.Must(write(second, forty(1)))
	afterWrite := syncsOf(t, s)
	second.Must(s.exec(t.Context(), s.all[0], "OPTIMIZE TABLE journal FINAL"))
	if afterMerge := syncsOf(t, s); afterWrite == before || afterMerge == afterWrite {
		t.Errorf("%d files were synced at first, %d after a write and %d after a merge", before, afterWrite, afterMerge)
	}
}
