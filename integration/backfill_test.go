//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
)

// Half a simulated day of eight GPUs, in a Prometheus that gives 1,500 samples to a query.
func TestBackfillFromPrometheus(t *testing.T) {
	t.Parallel()
	from := time.Now().Add(-40 * 24 * time.Hour).Truncate(time.Hour)
	const seconds, step = 12 * 3600, 30
	var history strings.Builder
	for _, metric := range []string{"GPU_UTIL", "POWER_USAGE", "XID_ERRORS"} {
		for s := 0; s < seconds; s += step {
			for gpu := range 8 {
				value := map[string]int{"POWER_USAGE": 250}[metric]
				if metric == "GPU_UTIL" && s < gpu*3600 || metric == "XID_ERRORS" && gpu == 3 && s >= 7200 {
					value = 79
				}
				fmt.Fprintf(&history, `DCGM_FI_DEV_%s{UUID="GPU-%d",Hostname="gpu17",pod="nvidia-dcgm-exporter-x",exported_namespace="team%d",exported_pod="p"} %d %d`+"\n",
					metric, gpu, gpu/4, value, from.Unix()+int64(s))
			}
		}
	}
	address := prometheusWith(t, history.String(), "--query.max-samples", "1500")

	_, url := serve(t, "--data", t.TempDir())
	window := []string{"--server", url, "--tz", "UTC", "--from", from.Format(time.RFC3339), "--to", from.Add(seconds * time.Second).Format(time.RFC3339)}
	backfill := append([]string{"import", "--prometheus", address}, window...)
	for range 2 {
		if said := output(t, "", binary, backfill...); !strings.HasPrefix(said, "34,560 samples stored") {
			t.Error(said)
		}
	}
	wantRows(t, url, "SELECT count(*), count(DISTINCT ts) FROM DCGM_FI_DEV_GPU_UTIL", "[[11520,1440]]")
	if _, page := request(t, "http://"+address+"/metrics", ""); !strings.Contains(page, `requests_total{code="422",handler="/api/v1/query"}`) {
		t.Error("Prometheus refused no page, so the paging was not tried")
	}

	// They are older than the retention, so this deletes them.
	output(t, "", binary, "tables", "retention", "29d", "--server", url)
	wantRows(t, url, "SELECT count(*) FROM DCGM_FI_DEV_GPU_UTIL", "[[0]]")
	var summary activity.Summary
	check(t, json.Unmarshal([]byte(output(t, "", binary, append([]string{"activity", "--by", "account", "--format", "json"}, window...)...)), &summary))
	if total, first := summary.Total, summary.Lines[0]; total.Active != fmt.Sprint(28*3600) || total.Idle != fmt.Sprint(68*3600) || *total.Energy != 24 ||
		*first.Key["account"] != "team0" || first.Idle != fmt.Sprint(42*3600) {
		t.Errorf("%+v", summary)
	}
	waitForFaults(t, url, "Xid 79 GPU-3 open=false [team0/p]")

	for match, want := range map[string]string{`Hostname="other"`: "has no samples", `Hostname=`: "parse error"} {
		if said, err := exec.CommandContext(t.Context(), binary, append(backfill, "--match", match)...).CombinedOutput(); err == nil || !strings.Contains(string(said), want) {
			t.Errorf("%s: %v %s", match, err, said)
		}
	}
}
