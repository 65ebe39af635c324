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

var lateTwoDaysAgo = time.Now().Truncate(24 * time.Hour).Add(-26 * time.Hour).UnixMilli()

// numbered returns a write whose rows no other has. Its times run over several
// hours of two days, and the noise keeps it from being compressed to nothing.
func numbered(writer, number int) string {
	var lines strings.Builder
	random := rand.New(rand.NewPCG(uint64(writer), uint64(number)))
	start := lateTwoDaysAgo + int64(number%40)*400_000 + int64(number)
	for row := range rowsPerWrite {
		fmt.Fprintf(&lines, "t%d,writer=%d,row=%d number=%di,noise=%v,f%d=1 %d\n", row%2, writer, row, number, random.Float64(), number/100%8, start)
	}
	return lines.String()
}

const bothTables = "(SELECT writer, row, number FROM t0 UNION ALL SELECT writer, row, number FROM t1)"

func TestAcknowledgedSamplesSurviveAHundredKills(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 100))
	config := writeFile(t, dir, "gputally.yaml", "data: data\nforward: [{type: file, path: out/rows, tables: [t0], file_size: 1GiB}]\n")
	var acknowledged [3]int
	verify := func(url string) {
		for writer, count := range acknowledged {
			// What was under way may be there or not, and is sent again.
			wantRows(t, url, fmt.Sprintf("SELECT count(*), count(DISTINCT (row, number)) FROM %s WHERE writer = '%d' AND number < %d", bothTables, writer, count),
				fmt.Sprintf("[[%d,%[1]d]]", count*rowsPerWrite))
		}
	}
	server, url := serve(t, "--config", config)
	write(t, url, numbered(0, 0))
	for range 100 {
		var load sync.WaitGroup
		for writer := range acknowledged {
			load.Go(func() {
				for {
					if status, _ := request(t, url+"/write?precision=ms", numbered(writer, acknowledged[writer])); status != http.StatusNoContent {
						return
					}
					acknowledged[writer]++
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		load.Go(func() { // so that kills also land in flushes and merges
			for status := http.StatusOK; status == http.StatusOK; {
				status, _ = request(t, url+"/api/v1/tables/compact", " ")
			}
		})
		time.Sleep(time.Duration(random.IntN(300_000)) * time.Microsecond)
		check(t, server.Process.Kill())
		load.Wait()
		_ = server.Wait()
		server, url = serve(t, "--config", config)
		verify(url)
	}
	request(t, url+"/api/v1/tables/compact", " ")
	verify(url)
	wantRows(t, url, "SELECT sum(samples) = (SELECT count(*) FROM t0) FROM t0_hourly", "[[true]]")
	t.Logf("%v writes of %d rows were acknowledged", acknowledged, rowsPerWrite)

	waitForAnswer(t, url+"/metrics", `gputally_forward_queued_rows{target="file"} 0`)
	_, copied := serve(t, "--data", t.TempDir())
	output(t, "", binary, "import", filepath.Join(dir, "out", "rows"), "--server", copied)
	for writer, count := range acknowledged {
		wantRows(t, copied, fmt.Sprintf("SELECT count(*) FROM t0 WHERE writer = '%d' AND number < %d", writer, count), fmt.Sprintf("[[%d]]", count*rowsPerWrite/2))
		if count < 20 {
			t.Errorf("writer %d got only %d writes through, so this shows little", writer, count)
		}
	}
}

func TestFullDiskGivesErrorsAndNoDamage(t *testing.T) {
	disk := t.TempDir()
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=48m"))
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	data, filler := filepath.Join(disk, "data"), filepath.Join(disk, "filler")
	server, url := serve(t, "--data", data)
	acknowledged := 0
	writeUntilRefused := func(most int) (refused bool) {
		for range most {
			status, answer := request(t, url+"/write?precision=ms", numbered(0, acknowledged))
			if status == http.StatusServiceUnavailable && strings.Contains(answer, "the disk is full") {
				return true
			} else if status != http.StatusNoContent {
				t.Fatal(status, answer)
			}
			acknowledged++
		}
		return false
	}
	verify := func() {
		t.Helper()
		wantRows(t, url, fmt.Sprintf("SELECT count(*) FROM %s WHERE number < %d", bothTables, acknowledged), fmt.Sprintf("[[%d]]", acknowledged*rowsPerWrite))
	}
	fill := func() {
		if err := os.WriteFile(filler, make([]byte, 48<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Error("the disk did not fill:", err)
		}
	}

	// Something else fills the disk, in the middle of writes and compactions.
	for range 15 {
		writeUntilRefused(10)
		var others sync.WaitGroup
		others.Go(func() { request(t, url+"/api/v1/tables/compact", " ") })
		others.Go(fill)
		refused := writeUntilRefused(10_000)
		if others.Wait(); !refused {
			t.Fatal("nothing was refused")
		}
		verify()
		check(t, os.Remove(filler))
	}
	fill()
	check(t, server.Process.Kill())
	_ = server.Wait()
	check(t, os.Remove(filler))
	_, url = serve(t, "--data", data)
	verify()

	// Samples fill it themselves, but leave room for the books and for the cure.
	if !writeUntilRefused(100_000) {
		t.Fatal("nothing was refused")
	}
	verify()
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url)
	output(t, "", binary, "tables", "retention", "1h", "--server", url)
	wantRows(t, url, "SELECT count(*), (SELECT sum(samples) FROM t0_hourly) FROM t0", fmt.Sprintf("[[0,%d]]", acknowledged*rowsPerWrite/2))
	if writeUntilRefused(10) {
		t.Error("there is room, and writes are still refused")
	}
}
