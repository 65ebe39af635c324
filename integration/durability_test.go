//go:build integration

package integration

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const rowsPerWrite = 200

// lateTwoDaysAgo is 22:00 UTC on the day before yesterday, in Unix milliseconds.
var lateTwoDaysAgo = time.Now().Truncate(24 * time.Hour).Add(-26 * time.Hour).UnixMilli()

// numbered returns a write whose rows no other write has. Half of them go to the table t0 and half to t1.
//
// The times of successive writes run over several hours around midnight, and a new column appears every hundred
// writes. The random field keeps the rows from being compressed to nothing.
func numbered(writer, number int) string {
	random := rand.New(rand.NewPCG(uint64(writer), uint64(number)))
	at := lateTwoDaysAgo + int64(number%40)*400_000 + int64(number)
	extraColumn := number / 100 % 8
	var lines strings.Builder
	for row := range rowsPerWrite {
		fmt.Fprintf(&lines, "t%d,writer=%d,row=%d number=%di,noise=%v,f%d=1 %d\n",
			row%2, writer, row, number, random.Float64(), extraColumn, at)
	}
	return lines.String()
}

const bothTables = "(SELECT writer, row, number FROM t0 UNION ALL SELECT writer, row, number FROM t1)"

// requestCompaction returns the status of the answer.
func requestCompaction(t *testing.T, url string) int {
	status, _ := request(t, url+"/api/v1/tables/compact", " ") // The space makes it a POST.
	return status
}

// writeUntilFailure sends numbered writes, from the given one on. It returns the number of the one that failed.
func writeUntilFailure(t *testing.T, url string, writer, next int) int {
	const pace = 20 * time.Millisecond
	for {
		status, _ := request(t, url+"/write?precision=ms", numbered(writer, next))
		if status != http.StatusNoContent {
			return next
		}
		next++
		time.Sleep(pace)
	}
}

func TestAcknowledgedSamplesSurviveAHundredKills(t *testing.T) {
	dir := t.TempDir()
	random := rand.New(rand.NewPCG(3, 100))
	config := writeFile(t, dir, "gputally.yaml",
		"data: data\nforward: [{type: file, path: out/rows, tables: [t0], file_size: 1GiB}]\n")
	const writers = 3
	acknowledged := make([]int, writers)
	// A write that was under way at the kill may be there or not. It is not checked, and is sent again.
	wantAcknowledgedRows := func(url string) {
		const sql = "SELECT count(*), count(DISTINCT (row, number)) FROM %s WHERE writer = '%d' AND number < %d"
		for writer, count := range acknowledged {
			rows := count * rowsPerWrite
			wantRows(t, url, fmt.Sprintf(sql, bothTables, writer, count), fmt.Sprintf("[[%d,%d]]", rows, rows))
		}
	}

	server, url := serve(t, "--config", config)
	write(t, url, numbered(0, 0))
	for range 100 {
		var load sync.WaitGroup
		for writer := range writers {
			load.Go(func() { acknowledged[writer] = writeUntilFailure(t, url, writer, acknowledged[writer]) })
		}
		// Constant compaction makes some kills land in flushes and merges.
		load.Go(func() {
			status := http.StatusOK
			for status == http.StatusOK {
				status = requestCompaction(t, url)
			}
		})
		// The server is killed at a random moment within 300 ms.
		time.Sleep(time.Duration(random.IntN(300_000)) * time.Microsecond)
		kill(t, server)
		load.Wait()
		server, url = serve(t, "--config", config)
		wantAcknowledgedRows(url)
	}
	requestCompaction(t, url)
	wantAcknowledgedRows(url)
	wantRows(t, url, "SELECT sum(samples) = (SELECT count(*) FROM t0) FROM t0_hourly", "[[true]]")
	t.Logf("%v writes of %d rows were acknowledged", acknowledged, rowsPerWrite)

	// The file that t0 was forwarded to has lost nothing either.
	waitForAnswer(t, url+"/metrics", `gputally_forward_queued_rows{target="file"} 0`)
	_, copyURL := serve(t, "--data", t.TempDir())
	cliOutput(t, "import", filepath.Join(dir, "out", "rows"), "--server", copyURL)
	for writer, count := range acknowledged {
		sql := fmt.Sprintf("SELECT count(*) FROM t0 WHERE writer = '%d' AND number < %d", writer, count)
		wantRows(t, copyURL, sql, fmt.Sprintf("[[%d]]", count*rowsPerWrite/2))
		if count < 20 {
			t.Errorf("writer %d got only %d writes through, so this shows little", writer, count)
		}
	}
}

const smallDiskBytes = 48 << 20

// mountSmallDisk returns a directory that is a file system of its own, of smallDiskBytes.
func mountSmallDisk(t *testing.T) string {
	disk := t.TempDir()
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", smallDiskBytes)))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return disk
}

// diskFillingWriter sends numbered writes to a server on a small disk, and counts those that were acknowledged.
type diskFillingWriter struct {
	t            *testing.T
	url          string
	acknowledged int
}

// writeUntilRefused sends at most limit writes, and reports whether one was refused because the disk is full.
func (w *diskFillingWriter) writeUntilRefused(limit int) bool {
	for range limit {
		status, answer := request(w.t, w.url+"/write?precision=ms", numbered(0, w.acknowledged))
		if status == http.StatusServiceUnavailable && strings.Contains(answer, "the disk is full") {
			return true
		}
		if status != http.StatusNoContent {
			w.t.Fatal(status, answer)
		}
		w.acknowledged++
	}
	return false
}

func (w *diskFillingWriter) wantAcknowledgedRows() {
	w.t.Helper()
	sql := fmt.Sprintf("SELECT count(*) FROM %s WHERE number < %d", bothTables, w.acknowledged)
	wantRows(w.t, w.url, sql, fmt.Sprintf("[[%d]]", w.acknowledged*rowsPerWrite))
}

func TestFullDiskGivesErrorsAndNoDamage(t *testing.T) {
	disk := mountSmallDisk(t)
	data := filepath.Join(disk, "data")
	filler := filepath.Join(disk, "filler")
	fillDisk := func() {
		err := os.WriteFile(filler, make([]byte, smallDiskBytes), 0o600)
		if !errors.Is(err, syscall.ENOSPC) {
			t.Error("the disk did not fill:", err)
		}
	}
	server, url := serve(t, "--data", data)
	writer := &diskFillingWriter{t: t, url: url}

	// Something else fills the disk, in the middle of writes and compactions.
	for range 15 {
		writer.writeUntilRefused(10)
		var others sync.WaitGroup
		others.Go(func() { requestCompaction(t, url) })
		others.Go(fillDisk)
		refused := writer.writeUntilRefused(10_000)
		others.Wait()
		if !refused {
			t.Fatal("nothing was refused")
		}
		writer.wantAcknowledgedRows()
		check(t, os.Remove(filler))
	}

	// The server crashes while the disk is full.
	fillDisk()
	kill(t, server)
	check(t, os.Remove(filler))
	_, url = serve(t, "--data", data)
	writer.url = url
	writer.wantAcknowledgedRows()

	// The samples fill the disk themselves. They leave room to import jobs, and to shorten the retention.
	if !writer.writeUntilRefused(100_000) {
		t.Fatal("nothing was refused")
	}
	writer.wantAcknowledgedRows()
	cliOutput(t, "import", "../examples/jobs.txt", "--server", url)
	cliOutput(t, "tables", "retention", "1h", "--server", url)
	wantRows(t, url, "SELECT count(*), (SELECT sum(samples) FROM t0_hourly) FROM t0",
		fmt.Sprintf("[[0,%d]]", writer.acknowledged*rowsPerWrite/2))
	if writer.writeUntilRefused(10) {
		t.Error("there is room, and writes are still refused")
	}
}
