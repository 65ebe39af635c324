//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	neturl "net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// grafanaQueries returns those of the panels and the variables, as Grafana would send them.
func grafanaQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../deploy/grafana-dashboard.json")
	check(t, err)
	check(t, json.Unmarshal(text, &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).ReplaceAllString(variable.Query, `$1{$2!=""}`))
		}
	}
	filled := strings.NewReplacer("$account", ".*", "$node", ".*", "$__range", "24h", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, filled.Replace(target.Expr))
		}
	}
	return queries
}

// hasData is false for NaN too, which is the quantile of nothing.
func hasData(t *testing.T, prometheus, query string) bool {
	status, answer := request(t, prometheus+"/api/v1/query?query="+neturl.QueryEscape("("+query+") < Inf"), "")
	if status == 400 || status == 422 {
		t.Fatalf("%s: %s", query, answer)
	}
	return strings.Contains(answer, `"value":`)
}

// makeTrouble gives a server, in each round, more of all that the rules alert on.
func makeTrouble(t *testing.T, url string, round int) {
	now := time.Now()
	job := func(model, end string) string {
		return fmt.Sprintf(`{"kind": "job", "cluster": "lab", "id": "%s%d", "job": {"account": "vision", "queue": "gpu", "gpus": [{"model": %[1]q, "count": "2"}], "submit": %[3]q, "start": %q%s}}`,
			model, round, stamp(now.Add(-time.Hour)), stamp(now.Add(-30*time.Minute)), end)
	}
	ended := fmt.Sprintf(`, "end": %q`, stamp(now))
	steps := fmt.Sprintf(`{"run": "stuck", "rank": 0, "world": 2, "kind": "beat", "step": 9, "phase": "wait", "ts_ms": %d}
		{"run": "stuck", "rank": 1, "kind": "exit", "exit_code": 1, "error": "collective timeout"}`, now.UnixMilli())
	for i := 160 * round; i < 160*(round+1); i++ {
		steps += fmt.Sprintf("\n"+`{"run": "slow", "rank": %d, "world": 4, "step": %d, "step_ms": 150, "wait_ms": %d}`, i%4, i/4, 50*min(i%4, 1))
	}
	for path, body := range map[string]string{
		"steps": steps,
		"events": fmt.Sprintf(`{"events": [%s, %s, %s, {"kind": "feed", "id": "lab", "feed": {"scheduler": "slurm", "seen": %q, "period_seconds": "60"}}]}`,
			job("a100", ended), job("unpriced", ended), job("h100", ""), stamp(now.Add(-20*time.Minute))),
	} {
		if status, answer := request(t, url+"/api/v1/"+path, body); status != 200 {
			t.Fatal(answer)
		}
	}
	request(t, url+"/v1/metrics", "malformed")
}

func TestGrafanaAndRuleQueriesGetDataFromPrometheus(t *testing.T) {
	t.Parallel()
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	_, url := serve(t, "--data", t.TempDir(), "--prices", writeFile(t, dir, "prices.yaml", "prices: [{model: '*100', rate: 2}]"))
	m := newMachine(t)
	m.serveKubelet(map[string]string{"asleep": "nvidia1/vgpu0"})
	agent := m.agent("--server", url)
	rulesFile, err := filepath.Abs("../deploy/prometheus-rules.yaml")
	check(t, err)
	output(t, "", "promtool", "check", "rules", "--lint-fatal", rulesFile)
	start(t, io.Discard, "prometheus", "--web.listen-address", address, "--storage.tsdb.path", dir, "--config.file", writeFile(t, dir, "prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: gputally, static_configs: [{targets: [%s, %s]}]}]
`, rulesFile, strings.TrimPrefix(url, "http://"), strings.Split(agent.metrics, "/")[2])))
	prometheus := "http://" + address
	waitForAnswer(t, prometheus+"/api/v1/rules", "GPULost")

	type rule struct{ Type, Name string }
	rules := ask[struct {
		Data struct{ Groups []struct{ Rules []rule } }
	}](t, prometheus+"/api/v1/rules")
	left := grafanaQueries(t)
	for _, group := range rules.Data.Groups {
		for _, r := range group.Rules {
			// What Prometheus has made of the rule, which it makes only if the rule's own query has data.
			left = append(left, map[string]string{"recording": r.Name, "alerting": fmt.Sprintf("count_over_time(ALERTS{alertname=%q}[1h])", r.Name)}[r.Type])
		}
	}
	if t.Log(len(left), "queries"); len(left) < 30 {
		t.Fatal(left)
	}
	defer func() {
		for _, query := range left {
			t.Log("no data:", query)
		}
	}()
	round := 0
	eventually(t, "data", func() bool {
		makeTrouble(t, url, round)
		round++
		if hasData(t, prometheus, `ALERTS{alertname="GPUHeldButIdle"}`) {
			m.put("state", "l") // loses that GPU
		}
		left = slices.DeleteFunc(left, func(query string) bool { return hasData(t, prometheus, query) })
		return len(left) == 0
	})
	if _, alerts := request(t, prometheus+"/api/v1/alerts", ""); hasAny(alerts, "error expanding", "no value") {
		t.Error(alerts)
	}
}
