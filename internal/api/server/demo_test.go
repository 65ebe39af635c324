package server_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/sim"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	now := at("2027-03-31 23:10")
	s, demo := newSite(t, now, app.Options{Simulated: true}), sim.NewDemo(now)
	s.needSamples()
	demo.Routes = s.API.Unguarded()
	if err := demo.Load(t.Context(), "UTC"); err != nil {
		t.Fatal(err)
	}
	s.wantText("/api/v1/periods/verify", `{"ok":true,"periods":[{"period":"2027-02"`)
	s.wantText("/api/v1/invoices?month=this&format=html", "simulated")
	for _, route := range []string{sim.EventsRoute, sim.SamplesRoute, sim.StepsRoute, "/api/v1/import", "/v1/metrics", "/api/v1/tables/drop?table=gpu_readings"} {
		s.refuses(route, "", http.StatusForbidden, "takes no records")
	}
	statement := get[ledger.Statement](s, "/api/v1/statement?month=this")
	for statement.Total.Coverage == nil || sum(statement.Total.Coverage).Cmp(sum(new("95"))) < 0 { // a slow machine takes several turns to reduce it all
		before := *statement.Total.Coverage
		if statement = get[ledger.Statement](s, "/api/v1/statement?month=this"); *statement.Total.Coverage == before {
			t.Fatal("telemetry covers only", before, statement.Warnings)
		}
	}
	if truth := demo.Truth(fleet.Span{From: at("2027-03-01 00:00"), To: now}); sum(statement.Total.Split.Capacity).Cmp(truth.Capacity) != 0 || statement.Warnings[0] != wire.SimulatedNotice {
		t.Error("the capacity so far is not", *statement.Total.Split.Capacity, statement.Warnings)
	}
	if kinds := get[findings.FindingList](s, "/api/v1/findings?month=this").Kinds; len(kinds) != len(findings.Kinds)-2 { // no imbalance, and no slow network
		t.Errorf("%+v", kinds)
	}
	s.wantText("/api/v1/queues", `"over_quota":true`)
	s.wantText("/api/v1/jobs?limit=0", `"nodes":"sim-h100-[`, `"kind":"Job"`)
	s.wantText("/api/v1/jobs/1001", `"5-Pending":"`)
	var firing []alert.Alert
	for _, later := range []fleet.Millis{0, 10 * fleet.Minute} { // agents get some minutes to call
		s.setClock(now.Add(later))
		if err := s.Alerting.Check(t.Context()); err != nil {
			t.Fatal(err)
		}
		firing = append(firing, get[wire.AlertList](s, "/api/v1/alerts?state=firing&limit=0").Alerts...)
	}
	for _, rule := range []string{"hang", "straggler", "idle_holder", "hardware_fault", "silent_agent"} {
		if !slices.ContainsFunc(firing, func(a alert.Alert) bool { return a.Rule == rule }) {
			t.Error(rule, "does not fire")
		}
	}
}
