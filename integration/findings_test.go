//go:build integration

package integration

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/findings"
)

// alertmanagerAlert is an alert as Alertmanager lists it.
type alertmanagerAlert struct {
	Labels      map[string]string
	Annotations map[string]string
}

// startAlertmanager returns the URL of a new Alertmanager.
func startAlertmanager(t *testing.T) string {
	dir := t.TempDir()
	address := freeAddress(t)
	config := writeFile(t, dir, "alertmanager.yml", "{route: {receiver: nobody}, receivers: [{name: nobody}]}")
	start(t, io.Discard, "prometheus-alertmanager",
		"--web.listen-address", address, "--cluster.listen-address=", "--storage.path", dir, "--config.file", config)
	return "http://" + address
}

// activeAlerts returns what an Alertmanager lists, which is nothing if it does not listen yet.
func activeAlerts(t *testing.T, alertmanager string) []alertmanagerAlert {
	status, answer := request(t, alertmanager+"/api/v2/alerts", "")
	if status == noAnswer {
		return nil
	}
	return fromJSON[[]alertmanagerAlert](t, answer)
}

// stragglerAlertConfig takes the URL of an Alertmanager.
const stragglerAlertConfig = `
data: data
alerts:
  every: 1s
  rules: [{name: straggler, for: 2s}]
  receivers: [{type: alertmanager, url: %q, accounts: [vision]}]`

// Everything here is real but the GPUs: Slurm hands out stand-ins, and PyTorch trains on the CPU.
func TestASlowedRankUnderSlurmIsPricedAndAlerted(t *testing.T) {
	c := &slurmCluster{t: t, dir: t.TempDir()}
	// Slurm runs in a network namespace of its own. The test's namespace is bound to this file, so that the job can
	// enter it and reach the server.
	testNetwork := writeFile(t, c.dir, "net", "")
	const bindAndStartSlurm = `mount --bind /proc/self/ns/net "$1" && ` +
		`exec unshare --net --uts --pid --fork --kill-child bash testdata/slurm-serve.sh "$2"`
	start(t, os.Stderr, "unshare", "--mount", "bash", "-c", bindAndStartSlurm, "-", testNetwork, c.dir)
	alertmanager := startAlertmanager(t)
	config := writeFile(t, t.TempDir(), "gputally.yaml", fmt.Sprintf(stragglerAlertConfig, alertmanager))
	// At this rate a GPU-second costs a dollar.
	_, c.url = serve(t, "--no-agent", "--rate", "3600", "--config", config)
	c.awaitReady()
	c.follow(t.TempDir())

	workDir, err := os.Getwd()
	check(t, err)
	jobLog := filepath.Join(c.dir, "said")
	train := strings.Join(torchrun(t, 4, "--fault slow --steps 100000"), " ")
	script := fmt.Sprintf("cd %s && exec nsenter --net=%s %s run --out %s --server %s -- %s >%s 2>&1",
		workDir, testNetwork, binary, t.TempDir(), c.url, train, jobLog)
	c.submit("--account nlp --gres gpu:1", "sleep 600") // This other job must not be blamed.
	id := c.submit("--account vision --gres gpu:4", script)
	defer func() {
		if t.Failed() {
			said, _ := os.ReadFile(jobLog)
			t.Logf("%s\n%s\n%s", said, c.do("squeue"), cliOutput(t, "alerts", "--all", "--server", c.url))
		}
	}()

	var alerts []alertmanagerAlert
	eventually(t, "the alert", func() bool {
		alerts = activeAlerts(t, alertmanager)
		return len(alerts) > 0
	})
	labels := alerts[0].Labels
	if len(alerts) != 1 || labels["alertname"] != "straggler" || labels["account"] != "vision" || labels["job"] != id {
		t.Errorf("%+v", alerts)
	}
	wantText(t, alerts[0].Annotations["summary"], "Rank 2 on ", "slower in backward", " USD")

	c.do("scancel", id)
	c.reaches(id, "CANCELLED")
	eventually(t, "the alert to resolve", func() bool { return len(activeAlerts(t, alertmanager)) == 0 })
	checkStragglerFinding(t, c.url, labels["finding"], id)
}

func checkStragglerFinding(t *testing.T, url, findingID, jobID string) {
	printed := cliOutput(t, "findings", "--kind", "straggler", "--format", "json", "--server", url)
	list := fromJSON[findings.FindingList](t, printed)
	if len(list.Findings) != 1 {
		t.Fatalf("%+v", list)
	}
	finding := list.Findings[0]
	if finding.ID != findingID || finding.Owner != "vision" || finding.Job.ID != jobID {
		t.Errorf("want finding %s, of job %s of vision: %+v", findingID, jobID, finding)
	}

	// The slow rank adds 60 ms to a step of 120 ms or more, so up to half of the time of the four GPUs is lost.
	lasted := parseStamp(t, finding.To).Sub(parseStamp(t, finding.From)).Seconds()
	held := 4 * lasted
	lost := number(t, finding.GPUSeconds)
	if number(t, *finding.CostPrecise) != lost || lost < 0.1*held || lost > 0.5*held {
		t.Errorf("%+v", finding)
	}
	t.Log(finding.Summary, *finding.Cost, "USD over", lasted, "s")
}
