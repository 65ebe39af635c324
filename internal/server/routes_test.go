package server_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/server/servertest"
)

func TestEveryAPIRouteNeedsAToken(t *testing.T) {
	url := servertest.Start(t, tokens...)
	var description struct{ Paths map[string]map[string]any }
	if err := json.Unmarshal([]byte(expect(t, "GET "+url+"/api/openapi.json", "", 200, "unpriced_gpu_seconds")), &description); err != nil || len(description.Paths) < 6 {
		t.Fatal(err, description.Paths)
	}
	expect(t, "POST "+url+"/api/v1/events", batch(strings.Replace(job("1", "11:00", "01:00"), `"gpus"`, `"account": "vision", "gpus"`, 1)), 200, "", bearer("admin")...)
	expect(t, "POST "+url+"/api/v1/steps", `{"run": "r", "job": "1", "rank": 0, "kind": "beat"}`, 200, "", bearer("admin")...)
	for path, operations := range description.Paths {
		for method := range operations {
			target := strings.ToUpper(method) + " " + url + strings.NewReplacer("{id}", "1", "{run}", "r", "resume", "resume?cluster=a").Replace(path)
			if path == "/healthz" || path == "/readyz" {
				continue
			}
			for _, headers := range [][]string{nil, bearer(""), bearer("admi"), {"Authorization", "Basic admin"}} {
				expect(t, target, "", 401, "token", headers...)
			}
			for _, reader := range []string{"finance", "lead"} {
				allowed := method == "get" || path == "/api/v1/sql"
				if reader == "lead" {
					allowed = allowed && slices.Contains([]string{"/api/v1/statement", "/api/v1/jobs", "/api/v1/jobs/{id}", "/api/v1/queues", "/api/v1/findings", "/api/v1/invoices", "/api/v1/budgets", "/api/v1/alerts", "/api/v1/clusters", "/api/v1/events", "/api/v1/runs", "/api/v1/runs/{run}"}, path)
				}
				// A build with no sample store says so, to anyone who got past the guard.
				if status, answer := call(t, target, `{"sql": "SELECT 1"}`, bearer(reader)...); status != map[bool]int{true: 200, false: 403}[allowed] && status != 501 {
					t.Errorf("%s as %s: %d %s", target, reader, status, answer)
				}
			}
		}
	}
	expect(t, "GET "+url+"/ws", "", 401, "token")
	expect(t, "GET "+url+"/ws", "", 403, "limited to accounts", bearer("lead")...)
	expect(t, "GET "+url+"/healthz", "", 200, "ok")
	expect(t, "GET "+url+"/readyz", "", 200, "ok")
}
