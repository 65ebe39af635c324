//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
)

const backfillLength = 12 * time.Hour

// dcgmHistory returns simulated dcgm-exporter samples of eight GPUs, one every 30 s, in OpenMetrics. GPU n is busy
// for the first n hours, every GPU draws 250 W, and GPU 3 reports Xid 79 after two hours.
func dcgmHistory(from time.Time) string {
	const sample = `DCGM_FI_DEV_%s{UUID="GPU-%d",Hostname="gpu17",pod="nvidia-dcgm-exporter-x",` +
		`exported_namespace="team%d",exported_pod="p"} %d %d` + "\n"
	var history strings.Builder
	for _, metric := range []string{"GPU_UTIL", "POWER_USAGE", "XID_ERRORS"} {
		for elapsed := time.Duration(0); elapsed < backfillLength; elapsed += 30 * time.Second {
			for gpu := range 8 {
				value := 0
				switch {
				case metric == "GPU_UTIL" && elapsed < time.Duration(gpu)*time.Hour:
					value = 79
				case metric == "POWER_USAGE":
					value = 250
				case metric == "XID_ERRORS" && gpu == 3 && elapsed >= 2*time.Hour:
					value = 79
				}
				team := gpu / 4
				fmt.Fprintf(&history, sample, metric, gpu, team, value, from.Add(elapsed).Unix())
			}
		}
	}
	return history.String()
}

func TestBackfillFromPrometheus(t *testing.T) {
	t.Parallel()
	from := time.Now().Add(-40 * 24 * time.Hour).Truncate(time.Hour)
	to := from.Add(backfillLength)
	// The low limit forces the import to ask in pages.
	address := prometheusWith(t, dcgmHistory(from), "--query.max-samples", "1500")
	_, url := serve(t, "--data", t.TempDir())
	window := []string{
		"--server", url, "--tz", "UTC", "--from", from.Format(time.RFC3339), "--to", to.Format(time.RFC3339),
	}
	backfill := append([]string{"import", "--prometheus", address}, window...)

	// A second import of the same window adds no rows.
	for range 2 {
		said := cliOutput(t, backfill...)
		if !strings.HasPrefix(said, "34,560 samples stored") {
			t.Error(said)
		}
	}
	wantRows(t, url, "SELECT count(*), count(DISTINCT ts) FROM DCGM_FI_DEV_GPU_UTIL", "[[11520,1440]]")
	_, page := request(t, "http://"+address+"/metrics", "")
	if !strings.Contains(page, `requests_total{code="422",handler="/api/v1/query"}`) {
		t.Error("Prometheus refused no page, so the paging was not tried")
	}

	// A shorter retention deletes the samples. The activity and the fault that came from them remain.
	cliOutput(t, "tables", "retention", "29d", "--server", url)
	wantRows(t, url, "SELECT count(*) FROM DCGM_FI_DEV_GPU_UTIL", "[[0]]")
	byAccount := append([]string{"activity", "--by", "account", "--format", "json"}, window...)
	summary := fromJSON[activity.Summary](t, cliOutput(t, byAccount...))
	hours := func(count int) string { return fmt.Sprint(count * 3600) }
	total := summary.Total
	if total.Active != hours(28) || total.Idle != hours(68) || *total.Energy != 24 {
		t.Errorf("the total: %+v", total)
	}
	first := summary.Lines[0]
	if *first.Key["account"] != "team0" || first.Idle != hours(42) {
		t.Errorf("the first line: %+v", first)
	}
	waitForFaults(t, url, "Xid 79 GPU-3 open=false [team0/p]")

	wantFailure(t, "has no samples", append(backfill, "--match", `Hostname="other"`)...)
	wantFailure(t, "parse error", append(backfill, "--match", `Hostname=`)...)
}
