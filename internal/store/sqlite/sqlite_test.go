package sqlite

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/storetest"
)

func mustOpen(t *testing.T, dir string) store.Books {
	t.Helper()
	books, err := Open(t.Context(), filepath.Join(dir, "odd name?#%20"))
	if err != nil {
		t.Fatal(err)
	}
	return books
}

func TestConformance(t *testing.T) { storetest.Books(t, mustOpen) }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("error %v, want %s", err, want)
	}
}

func TestSecondServerIsRefused(t *testing.T) {
	dir := t.TempDir()
	first, err := Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	_, err = Open(t.Context(), dir)
	wantError(t, err, "another gputally server is using it")
}

func TestUnusableDirectoryIsLeftUntouched(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{FormatFile, "99\n", "it has format 99"},
		{FormatFile, "what", "not a format version"},
		{BooksFile, strings.Repeat("not a database", 100), "books.db"},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(t.Context(), dir)
		wantError(t, err, c.want)
		after, _ := os.ReadFile(filepath.Join(dir, c.file))
		if files, _ := os.ReadDir(dir); string(after) != c.content || c.file == FormatFile && len(files) != 1 {
			t.Errorf("%s changed: %v", c.file, files)
		}
	}
}

func TestMigrationsRunOnceAndInOrder(t *testing.T) {
	dir := t.TempDir()
	steps := []string{
		"CREATE TABLE t (n); INSERT INTO t VALUES (1)",
		"UPDATE t SET n = n * 10",
		"UPDATE t SET n = n + 2",
	}
	value := func(migrations ...string) (n int, err error) {
		books, err := open(t.Context(), dir, migrations)
		if err != nil {
			return 0, err
		}
		defer books.Close()
		err = books.db.Reader.QueryRowContext(t.Context(), "SELECT n FROM t").Scan(&n)
		return n, err
	}
	if n, err := value(steps[0]); n != 1 {
		t.Fatal(n, err)
	}
	_, err := value(steps[0], "UPDATE t SET n = 7; no such statement")
	wantError(t, err, "upgrading to format 2")
	for range 2 {
		if n, err := value(steps...); n != 12 {
			t.Fatal(n, err)
		}
	}
	_, err = value(steps[:2]...)
	wantError(t, err, "it has format 3")
}

// Importing the same records again must find them known, so their digests are
// frozen too.
func TestFormat1StillOpens(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	dump, err := os.ReadFile("testdata/format1.sql")
	must(err)
	db, err := sql.Open("sqlite", filepath.Join(dir, BooksFile))
	must(err)
	_, err = db.ExecContext(t.Context(), string(dump))
	must(errors.Join(err, db.Close(), writeFormat(dir, 1)))

	books, err := Open(t.Context(), dir)
	must(err)
	defer books.Close()
	var records fleet.Records
	must(books.Events(t.Context(), fleet.AllAccounts(), 0, func(entry store.Entry) error {
		return records.Add(entry.Event, new(fleet.Interner))
	}))
	again, errAppend := books.Append(t.Context(), records.Events, store.Source{}, nil)
	notes, errNotes := books.Notes(t.Context(), fleet.AllAccounts())
	prices, errPrices := books.Prices(t.Context())
	must(errors.Join(errAppend, errNotes, errPrices))
	must(books.MarkDirty(t.Context(), []activity.NodeHour{{}})) // which later formats added
	if again != (store.Appended{Known: 3}) || len(notes) != 1 || !strings.Contains(string(prices), "2.5") {
		t.Errorf("%+v, notes %v, prices %q", again, notes, prices)
	}
}
