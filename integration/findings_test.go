//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
)

// managedAlert is an alert as Alertmanager lists it.
type managedAlert struct{ Labels, Annotations map[string]string }

func startAlertmanager(t *testing.T) (url string, active func() []managedAlert) {
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	start(t, io.Discard, "prometheus-alertmanager", "--web.listen-address", address, "--cluster.listen-address=", "--storage.path", dir,
		"--config.file", writeFile(t, dir, "alertmanager.yml", "{route: {receiver: nobody}, receivers: [{name: nobody}]}"))
	return "http://" + address, func() (alerts []managedAlert) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/api/v2/alerts", nil)
		check(t, err)
		if response, err := http.DefaultClient.Do(request); err == nil {
			defer response.Body.Close()
			check(t, json.NewDecoder(response.Body).Decode(&alerts))
		}
		return alerts
	}
}

// Only the GPUs are not real: Slurm hands out stand-ins, and PyTorch trains on the CPU.
func TestASlowedRankUnderSlurmIsPricedAndAlerted(t *testing.T) {
	c := &slurmCluster{t: t, dir: t.TempDir()}
	// Slurm has a network of its own. Its job comes back to ours, as it would reach a server elsewhere.
	ours := writeFile(t, c.dir, "net", "")
	start(t, os.Stderr, "unshare", "--mount", "bash", "-c",
		`mount --bind /proc/self/ns/net "$1" && exec unshare --net --uts --pid --fork --kill-child bash testdata/slurm-serve.sh "$2"`, "-", ours, c.dir)
	manager, active := startAlertmanager(t)
	_, c.url = serve(t, "--no-agent", "--rate", "3600", "--config", writeFile(t, t.TempDir(), "gputally.yaml", `
data: data
alerts:
  every: 1s
  rules: [{name: straggler, for: 2s}]
  receivers: [{type: alertmanager, url: "`+manager+`", accounts: [vision]}]`))
	eventually(t, "Slurm", func() bool {
		_, err := os.Stat(filepath.Join(c.dir, "ready"))
		return err == nil
	})
	c.follow(t.TempDir())

	here, err := os.Getwd()
	check(t, err)
	program, err := filepath.Abs(binary)
	check(t, err)
	c.submit("--account nlp --gres gpu:1", "sleep 600")
	id := c.submit("--account vision --gres gpu:4", fmt.Sprintf("cd %s && exec nsenter --net=%s %s run --out %s --server %s -- %s >%s/said 2>&1",
		here, ours, program, t.TempDir(), c.url, strings.Join(torchrun(t, 4, "--fault slow --steps 100000"), " "), c.dir))
	defer func() {
		if said, _ := os.ReadFile(filepath.Join(c.dir, "said")); t.Failed() {
			t.Logf("%s\n%s\n%s", said, c.do("squeue"), output(t, "", binary, "alerts", "--all", "--server", c.url))
		}
	}()

	var alerts []managedAlert
	eventually(t, "the alert", func() bool { alerts = active(); return len(alerts) > 0 })
	labels := alerts[0].Labels
	if len(alerts) != 1 || labels["alertname"] != "straggler" || labels["account"] != "vision" || labels["job"] != id {
		t.Errorf("%+v", alerts)
	}
	wantText(t, alerts[0].Annotations["summary"], "Rank 2 on ", "slower in backward", " USD")

	c.do("scancel", id)
	c.reaches(id, "CANCELLED")
	eventually(t, "the alert to resolve", func() bool { return len(active()) == 0 })
	var list findings.FindingList
	check(t, json.Unmarshal([]byte(output(t, "", binary, "findings", "--kind", "straggler", "--format", "json", "--server", c.url)), &list))
	if len(list.Findings) != 1 {
		t.Fatalf("%+v", list)
	}
	// A GPU-second costs a dollar, and the rank adds 60 ms to a step of 120 ms or more.
	f := list.Findings[0]
	lost, lasted := number(t, f.GPUSeconds), parseStamp(t, f.To).Sub(parseStamp(t, f.From)).Seconds()
	if f.ID != labels["finding"] || f.Owner != "vision" || f.Job.ID != id || number(t, *f.CostPrecise) != lost || lost < 0.1*4*lasted || lost > 0.5*4*lasted {
		t.Errorf("%+v", f)
	}
	t.Log(f.Summary, *f.Cost, "USD over", lasted, "s")
}

func parseStamp(t *testing.T, text string) time.Time {
	at, err := time.Parse(time.RFC3339, text)
	check(t, err)
	return at
}
