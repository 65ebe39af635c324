//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestBackupUnderLoadHasAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, url := serve(t, "--no-agent", "--data", dir, "--rate", "2")
	cliOutput(t, "import", "../examples/jobs.txt", "--server", url)
	cliOutput(t, "close", "2026-11", "--force", "--server", url)

	var acknowledged atomic.Int64
	var done atomic.Bool
	var load sync.WaitGroup
	defer load.Wait()
	defer done.Store(true)
	first := time.Now().Add(-72 * time.Hour).Truncate(time.Hour)
	timeOfSample := func(n int64) time.Time { return first.Add(time.Duration(n) * 10 * time.Second) }
	load.Go(func() {
		const sample = "gpu_readings,node=n,uuid=GPU-a utilization_percent=90,period_seconds=10,n=%d %d"
		for n := int64(0); !done.Load(); n++ {
			status, _ := request(t, url+"/write", fmt.Sprintf(sample, n, timeOfSample(n).UnixNano()))
			if status != http.StatusNoContent {
				t.Error(status)
			}
			acknowledged.Store(n + 1)
		}
	})
	// Constant compaction replaces files while the backups read them.
	load.Go(func() {
		for !done.Load() {
			request(t, url+"/api/v1/tables/compact", "{}")
		}
	})
	eventually(t, "some samples", func() bool { return acknowledged.Load() > 20 })

	for _, source := range [][]string{{"--server", url}, {"--data", dir}, {"--server", url}} {
		file := filepath.Join(t.TempDir(), "backup")
		restored := t.TempDir()
		samplesBefore := acknowledged.Load()
		cliOutput(t, append([]string{"backup", file}, source...)...)
		wantText(t, cliOutput(t, "restore", file, "--data", restored), "2026-11 is as it was closed")

		server, restoredURL := serve(t, "--no-agent", "--data", restored)
		noneMissing := fmt.Sprintf("SELECT count(*) = max(n) + 1, count(*) >= %d FROM gpu_readings", samplesBefore)
		wantRows(t, restoredURL, noneMissing, "[[true,true]]")
		// The books and the samples are copied at different instants. Even so, every sample has its activity.
		window := fmt.Sprintf("/api/v1/activity?from=%s&to=%s", stamp(first), stamp(timeOfSample(samplesBefore)))
		waitForAnswer(t, restoredURL+window, fmt.Sprintf(`"active":"%d"`, 10*samplesBefore))
		wantText(t, cliOutput(t, "audit", "--limit", "1", "--server", restoredURL), "(machine)  restore")
		stop(t, server)
	}
	wantFailure(t, "another gputally server is using it", "serve", "--data", dir, "--listen", "127.0.0.1:0")
}
