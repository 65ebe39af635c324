package server_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/service/access"
)

// The callers of whoMay are the secrets of tokens, but for the first.
const (
	anyone    = "nobody trainer agent follower node lead finance admin"
	viewers   = "lead finance admin"
	unlimited = "finance admin"
	samplers  = "agent node admin"
	admins    = "admin"
)

// whoMay is written out again, and not drawn from the server's own table, so that a slip in either shows.
var whoMay = map[string]string{
	"GET /{$}": anyone, "GET /static/{file...}": anyone, "GET /healthz": anyone, "GET /readyz": anyone,
	"GET /ping": anyone, "GET /health": anyone, "GET /v1/influxdb/ping": anyone, "GET /v1/influxdb/health": anyone,
	"GET /api/openapi.json": anyone, "GET /api/openapi.yaml": anyone, "GET /api/openapi-3.0.json": anyone, "GET /api/openapi-3.0.yaml": anyone,
	"GET /auth/login": anyone, "GET /auth/callback": anyone, "POST /auth/logout": anyone,

	"GET /api/v1/statement": viewers, "GET /api/v1/jobs": viewers, "GET /api/v1/jobs/{id}": viewers, "GET /api/v1/queues": viewers,
	"GET /api/v1/findings": viewers, "GET /api/v1/invoices": viewers, "GET /api/v1/budgets": viewers, "GET /api/v1/alerts": viewers,
	"GET /api/v1/clusters": viewers, "GET /api/v1/events": viewers, "GET /api/v1/runs": viewers, "GET /api/v1/runs/{run}": viewers,
	"GET /api/v1/steps/heatmap": viewers, "GET /api/v1/logs": viewers, "GET /metrics": viewers, "GET /ws": viewers,

	"POST /api/v1/sql": unlimited, "GET /api/v1/tables": unlimited, "GET /api/snapshot": unlimited, "GET /api/v1/nodes": unlimited,
	"GET /api/v1/nodes/metrics": unlimited, "GET /api/v1/activity": unlimited, "GET /api/v1/faults": unlimited, "GET /api/v1/gpus": unlimited,
	"GET /api/v1/gpus/history": unlimited, "GET /api/v1/gpus/processes": unlimited, "GET /api/v1/probes": unlimited, "GET /api/v1/fleet": unlimited,
	"GET /api/v1/sources": unlimited, "GET /api/v1/search": unlimited, "GET /api/v1/prices": unlimited, "GET /api/v1/periods": unlimited,
	"GET /api/v1/imports": unlimited, "GET /api/v1/prices/versions": unlimited, "POST /api/v1/prices/preview": unlimited,
	"GET /api/v1/periods/verify": unlimited, "GET /api/v1/clusters/resume": "follower node finance admin",

	"POST /write": samplers, "POST /api/v2/write": samplers, "POST /v1/influxdb/write": samplers, "POST /v1/influxdb/api/v2/write": samplers,
	"POST /v1/metrics": samplers, "POST /v1/logs": samplers, "POST /api/v1/write": samplers,

	"POST /api/v1/events": "agent follower node admin",
	"POST /api/v1/steps":  "trainer node admin",
	"POST /api/v1/import": "follower node admin",

	"POST /api/v1/periods": admins, "POST /api/v1/adjustments": admins, "POST /api/v1/findings/reviews": admins, "POST /api/v1/alerts/test": admins,
	"POST /api/v1/alerts/silences": admins, "POST /api/v1/alerts/silences/{id}/end": admins,
	"POST /api/v1/clusters/retire": admins, "POST /api/v1/tables/retention": admins, "POST /api/v1/tables/compact": admins, "POST /api/v1/tables/drop": admins,
	"GET /api/v1/tokens": admins, "POST /api/v1/tokens": admins, "POST /api/v1/tokens/revoke": admins, "GET /api/v1/audit": admins,
	"POST /api/v1/reload": admins, "GET /api/v1/backup": admins, "POST /api/v1/tables/set-aside": admins,
	"POST /api/v1/imports/{id}/withdraw": admins, "POST /api/v1/prices": admins, "POST /api/v1/budgets": admins,
}

func withTokens(tokens ...access.FixedToken) app.Options {
	return app.Options{Settings: app.Settings{Access: access.Settings{Tokens: tokens}}}
}

// twoAccounts has a job, a run called train and log lines of vision's, and of another account whose every name has "secret".
func twoAccounts(t *testing.T) *apptest.Running {
	s := apptest.Open(t, t.TempDir(), withTokens(tokens...))
	post := func(route, body string) {
		if status, answer := call(t, "POST "+s.URL+route, body, bearer("admin")...); status/100 != 2 && status != http.StatusNotImplemented {
			t.Fatal(route, answer)
		}
	}
	post("/api/v1/import", "prices: [{rate: 2}]")
	for id, account := range map[string]string{"1": "vision", "secret": "secret"} {
		post("/api/v1/events", batch(liveJob(id, account)))
		expect(t, "GET "+s.URL+"/api/v1/jobs", "", 200, "", bearer("admin")...) // so that the run finds its job
		post("/api/v1/steps", `{"run": "train", "job": "`+id+`", "host": "`+account+`", "rank": 0, "step": 1, "step_ms": 5}`)
		post("/write", `tf_system_log,pod=`+id+` message="of `+account+`"`)
	}
	return s
}

func liveJob(id, account string) string {
	return strings.NewReplacer("ID", id, "WHO", account, "START", time.Now().Add(-time.Minute).UTC().Format(time.RFC3339), "NOW", time.Now().UTC().Format(time.RFC3339)).Replace(
		`{"kind": "job", "id": "ID", "observed": "NOW", "job": {"account": "WHO", "user": "WHO", "queue": "WHO", "nodes": "WHO", "gpus": [{"count": "2"}], "submit": "START", "start": "START"}}`)
}

func TestEveryRouteByEveryRole(t *testing.T) {
	s := twoAccounts(t)
	routes := s.API.Routes()
	if listed := slices.Sorted(maps.Keys(whoMay)); !slices.Equal(routes, listed) {
		t.Fatalf("each route needs an entry in whoMay:\n%v\n%v", routes, listed)
	}
	filled := strings.NewReplacer("{$}", "", "{file...}", "app.js", "{id}", "1", "{run}", "train?account=vision", "resume", "resume?cluster=a", "heatmap", "heatmap?run=train&account=vision", " ", " "+s.URL)
	for _, route := range routes {
		for who := range strings.FieldsSeq(anyone) {
			status, answer := call(t, filled.Replace(route), `{"sql": "SELECT 1"}`, bearer(who)...)
			refusal := cmp.Or(map[string]int{"nobody": 401}[who], 403)
			switch may := slices.Contains(strings.Fields(whoMay[route]), who); {
			case !may && status != refusal, may && (status == 401 || status == 403 || status == 500):
				t.Errorf("%s as %s: %d %.300s", route, who, status, answer)
			case who == "lead" && whoMay[route] != anyone && strings.Contains(answer, "secret"):
				t.Errorf("%s shows another account: %.1000s", route, answer)
			case may && strings.HasPrefix(route, "GET /api") && status != 200 && status != 501:
				t.Errorf("%s as %s was not answered: %d %.300s", route, who, status, answer)
			}
		}
		for _, headers := range [][]string{nil, bearer(""), {"Authorization", "Basic admin"}, {"Cookie", "gputally-session="}} {
			if whoMay[route] != anyone {
				expect(t, filled.Replace(route), "", 401, "token", headers...)
			}
		}
	}
	expect(t, "GET "+s.URL+"/api/v1/nothing", "", 401, "token")
	expect(t, "GET "+s.URL+"/api/v1/nothing", "", 404, "", bearer("lead")...)
	expect(t, "POST "+s.URL+"/api/v1/import", "prices: [{rate: 0}]", 403, "only an admin", bearer("node")...)
}

func TestEveryGuardedRouteIsDescribed(t *testing.T) {
	var description struct{ Paths map[string]map[string]any }
	must(t, json.Unmarshal([]byte(expect(t, "GET "+apptest.Start(t)+"/api/openapi.json", "", 200, "unpriced_gpu_seconds")), &description))
	for route, who := range whoMay {
		method, path, _ := strings.Cut(route, " ")
		if who != anyone && path != "/ws" && description.Paths[path][strings.ToLower(method)] == nil {
			t.Error(route, "is not described")
		}
	}
}
