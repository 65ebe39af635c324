//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
)

// unpack returns a folder with what is in a frozen archive of simulated data.
func unpack(t *testing.T, name string) string {
	dir := t.TempDir()
	output(t, "", "tar", "-xf", "testdata/"+name+".tar.gz", "-C", dir)
	return dir
}

// wantOldAnswers runs the command on the first line of each file, and wants the rest.
func wantOldAnswers(t *testing.T, url, dir string) {
	t.Helper()
	answers, _ := filepath.Glob(filepath.Join(dir, "answers", "*"))
	for _, name := range answers {
		command, want, _ := strings.Cut(output(t, "", "cat", name), "\n")
		got := output(t, "", "env", "GPUTALLY_SERVER="+url, "TZ=UTC", "PATH="+filepath.Dir(binary)+":/usr/bin:/bin", "sh", "-c", command)
		if got != want || want == "" {
			t.Errorf("%s\n%s\nwant\n%s", command, got, want)
		}
	}
	if len(answers) == 0 {
		t.Error("nothing is asked")
	}
}

// Each archive has a data directory as the last program of that format left it, and what that program answered.
func TestEveryFormatStillOpens(t *testing.T) {
	t.Parallel()
	formats, _ := filepath.Glob("../internal/store/sqlite/migrations/*.sql")
	for i := range max(len(formats), 1) {
		t.Run(fmt.Sprint(i+1), func(t *testing.T) {
			dir := unpack(t, fmt.Sprint("format", i+1))
			_, url := serve(t, "--no-agent", "--data", filepath.Join(dir, "data"))
			wantOldAnswers(t, url, dir)
		})
	}
	wantText(t, output(t, "", binary, "verify", "--backup", "testdata/backup1.tar.gz"), "2026-11 is as it was closed")
}

// The archive has what pg_dump wrote of the books, and the files of two shards.
func TestFormat1OfTheDatabasesStillOpens(t *testing.T) {
	t.Parallel()
	dir, books, shards := unpack(t, "format1-databases"), pgtest.Start(t), chtest.Start(t)
	database := books.URL(books.NewDatabase())
	output(t, "", "psql", "--quiet", "--set", "ON_ERROR_STOP=1", "--file", filepath.Join(dir, "books.sql"), database)
	for i := range shards.Addresses {
		shards.Wipe(i)
		check(t, os.Rename(filepath.Join(dir, fmt.Sprint("shard", i)), shards.Data(i)))
		shards.Restart(i)
	}
	_, url := serveAndLead(t, binary, "--data", t.TempDir(), "--books", database, "--samples", regexp.MustCompile(`test_\w+`).ReplaceAllString(shards.URL(), "frozen"))
	wantOldAnswers(t, url, dir)
	wantFailure(t, "pg_dump", "backup", filepath.Join(dir, "backup"), "--server", url)
}

// The archive has November as it was closed from two lists, in which a pod vanishes and four pods share a HAMi
// card, and from a Slurm job with a MIG slice. Its price book has entries that overlap.
func TestAMonthClosedUnderOlderRulesStandsAndIsAdjusted(t *testing.T) {
	t.Parallel()
	dir := unpack(t, "format4-closed")
	_, url := serve(t, "--no-agent", "--data", filepath.Join(dir, "data"), "--prices", filepath.Join(dir, "prices.yaml"))
	corrections := func() string {
		var all []string
		for _, invoice := range ask[billing.InvoiceList](t, url+"/api/v1/invoices?month=2026-12").Invoices {
			all = append(all, *invoice.Account+" "+*invoice.Due)
		}
		return strings.Join(slices.Sorted(slices.Values(all)), ", ")
	}
	// The pod was billed for 720 hours in place of one, and the slice as a whole card.
	const ofRules = "simulated-gone -23008.00, simulated-mig -24.00"
	wantOldAnswers(t, url, dir)
	if got := corrections(); got != ofRules {
		t.Errorf("got %s, want %s", got, ofRules)
	}
	wantText(t, output(t, "", binary, "prices", "--server", url), "{model: a100*, pool: condo, rate: 28}")

	// The old records do not say that the card was shared, but the lists do.
	output(t, "", binary, "import", "--server", url, filepath.Join(dir, "list1.json"), filepath.Join(dir, "list2.json"))
	wantOldAnswers(t, url, dir)
	if got, want := corrections(), "simulated-gone -23008.00, simulated-hami -12.00, simulated-mig -24.00"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if capacity := statement(t, "--server", url, "--live", "--from", "2026-11-01T00:00", "--to", "2026-11-01T01:00").Total.Split.Capacity; *capacity != "32400" {
		t.Errorf("the capacity of 9 cards for an hour is %s", *capacity)
	}
}

// The archive has three tokens, a run, a job that was observed in 2199, and after its backup 100 jobs with 100,000 hosts each.
func TestWhatFormat4TookUncheckedOpensWithItsTokens(t *testing.T) {
	t.Parallel()
	dir := unpack(t, "format4-tokens")
	restored := filepath.Join(dir, "restored")
	output(t, "", binary, "restore", filepath.Join(dir, "backup.tar.gz"), "--data", restored)
	for data, jobs := range map[string]int{restored: 2, filepath.Join(dir, "data"): 102} {
		_, url := serveWith(t, cappedBinary(t), "--data", data)
		as := func(role string, args ...string) []string {
			return append(args, "--server", url, "--token-file", filepath.Join(dir, role+".token"))
		}
		if total := statement(t, as("admin")...).Total; total.Jobs != jobs {
			t.Errorf("%+v", total)
		}
		wantText(t, output(t, "", binary, as("admin", "statement", "--by", "node", "--format", "csv")...), "gpu_seconds")
		wantText(t, output(t, "", binary, as("admin", "query", "SELECT sum(step_ms) FROM training_steps")...), "29240")
		wantText(t, output(t, "", binary, as("viewer", "diagnose", "train", "--format", "json")...), `"step_ms": 731`)

		output(t, "id,account,start,end,gpus\n2,simulated-red,2026-11-02 10:00,2026-11-02 11:00,1\n", binary, as("ingest", "import", "-", "--tz", "UTC")...)
		if total := statement(t, as("viewer")...).Total; total.GPUSeconds != "10800" {
			t.Errorf("the job of 2199 was not corrected: %+v", total)
		}
	}
}
