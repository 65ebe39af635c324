package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/app"
)

// wantFindings takes them as KIND OWNER GPU-SECONDS COST, and returns them.
func (s *site) wantFindings(want string) []findings.Finding {
	s.t.Helper()
	var got []string
	list := get[findings.FindingList](s, "/api/v1/findings?from=2026-01-10&to=2026-01-11")
	for _, f := range list.Findings {
		got = append(got, fmt.Sprint(f.Kind, " ", f.Owner, " ", f.GPUSeconds, " ", *f.Cost))
	}
	if strings.Join(got, "; ") != want {
		s.t.Fatalf(" got %s\nwant %s", strings.Join(got, "; "), want)
	}
	return list.Findings
}

func afterTheDay(t *testing.T, book string) *site {
	s := newSite(t, at("2026-01-11 12:00"), app.Options{})
	s.prices(book)
	return s
}

func on(node, event string) string { return strings.ReplaceAll(event, `"n1"`, `"`+node+`"`) }

func TestStrandedGPUs(t *testing.T) {
	s := afterTheDay(t, twoDollars)
	s.events(nodeN1, on("n2", nodeN1), held("1", "red", 3, "2026-01-10 09:00", "2026-01-10 12:00", ""), on("n2", held("2", "red", 4, "2026-01-10 09:00", "2026-01-10 13:00", "")),
		// With this one, too few are free however they lie.
		held("3", "red", 2, "2026-01-10 10:00", "2026-01-10 10:30", ""),
		held("4", "blue", 8, "2026-01-10 12:00", "2026-01-10 13:00", `, "submit": "2026-01-10T10:00:00Z"`))
	s.wantFindings("stranded pool main 43200 24.00")
	s.wantText("/api/v1/findings", `"total":{"gpu_seconds":"0"`)
}

func TestJobThatFitsLess(t *testing.T) {
	for _, c := range []struct {
		gpus         int
		fields, want string
	}{
		{1, "utilization_percent=9,memory_used_bytes=3e9", "oversized red 6171.4296 3.43|1g.5gb slice"},
		{2, "utilization_percent=15,memory_used_bytes=9e9", "oversized red 10800 6.00|would fit t4 in place of a100, and save 75%"},
		{2, "utilization_percent=15,memory_used_bytes=30e9", "|"},
		{1, "utilization_percent=85,memory_used_bytes=3e9", "|"},
		{1, "utilization_percent=9", "|"},
	} {
		s := afterTheDay(t, "prices: [{model: a100, rate: 2}, {model: t4, rate: 0.50}]")
		s.needSamples()
		s.events(nodeN1, strings.Replace(on("n2", nodeN1), "a100", "t4", 1), held("1", "red", c.gpus, "2026-01-10 10:00", "2026-01-10 12:00", ""))
		s.post(write, readings(c.gpus, 0, ten, minute(120), c.fields+`,holders="job 1"`))
		want, summary, _ := strings.Cut(c.want, "|")
		if found := s.wantFindings(want); want != "" && !strings.Contains(found[0].Summary, summary) {
			t.Error(found[0].Summary)
		}
	}
}

func TestOneGPUOfSixteenIsPartialUse(t *testing.T) {
	s := afterTheDay(t, twoDollars)
	s.needSamples()
	s.events(on("n[1-2]", held("1", "red", 16, "2026-01-10 10:00", "2026-01-10 11:00", "")))
	quiet := readings(8, 0, ten, minute(60), `utilization_percent=0,holders="job 1"`)
	s.post(write, quiet+strings.ReplaceAll(quiet, "node=n1,uuid=GPU-", "node=n2,uuid=GPU-b")+readings(1, 0, ten, minute(60), "utilization_percent=90"))
	if f := s.wantFindings("partial_use red 54000 30.00")[0]; !strings.Contains(f.NextStep, "Ask for 1 GPU,") {
		t.Error(f.NextStep)
	}
}

func TestReadingsThatNameNobody(t *testing.T) {
	s := afterTheDay(t, twoDollars)
	s.needSamples()
	s.events(strings.Replace(nodeN1, `"8"`, `"2"`, 1), held("1", "red", 1, "2026-01-10 10:00", "2026-01-10 13:00", ""), held("2", "blue", 1, "2026-01-10 11:00", "2026-01-10 12:00", ""))
	s.post(write, readings(1, 0, ten, minute(120), "utilization_percent=90")+readings(1, 0, minute(120), minute(180), "utilization_percent=0")+readings(1, 1, ten, minute(180), "utilization_percent=0"))
	// In the second hour, either job may be the one that is idle.
	s.wantText("/api/v1/statement", `"starting":"0","active":"3600","idle":"3600","hung":"0","unknown":"7200"`)
	s.wantFindings("idle red 3600 2.00")
}

// Scenario K3.
func TestSharedCardIsCountedOnce(t *testing.T) {
	s := afterTheDay(t, twoDollars)
	s.needSamples()
	s.events(strings.Replace(nodeN1, `"8"`, `"1"`, 1))
	for _, pod := range []string{"a", "b", "c"} {
		s.events(strings.Replace(held("ns/"+pod, pod, 1, "2026-01-10 10:00", "2026-01-10 11:00", ""), `"count": "1"`, `"count": "0.25"`, 1))
		for n := range 60 {
			s.post(write, fmt.Sprintf("DCGM_FI_DEV_POWER_USAGE,Hostname=n1,UUID=GPU-a,namespace=ns,pod=%s value=280 %d", pod, minute(n)))
		}
	}
	s.wantText("/api/v1/statement?from=2026-01-10T10:00&to=2026-01-10T11:00", `"gpu_seconds":"900"`, `"unallocated":"900"`, `"all_energy_kwh":"0.28"`)
}

func TestNodeThatSlowsDifferentJobsStandsOut(t *testing.T) {
	s := afterTheDay(t, twoDollars)
	straggler := func(job, node, phase string, hour int) string {
		return fmt.Sprintf(`{"kind": "losses", "id": "run-%s", "observed": "2026-01-11T00:00:00Z", "losses": {"job": %[1]q, "ranks": 8, "losses": [{"cause": "straggler", "nodes": [%q], "phase": %q,
			"from": "2026-01-10T%[4]d:00:00Z", "to": "2026-01-10T%[4]d:30:00Z", "lost_seconds": "450"}]}}`, job, node, phase, hour)
	}
	const hostile = "n3; reboot"
	for i, c := range []struct{ node, name, phase string }{{"n1", "a", ""}, {"n1", "b", ""}, {"n2", "c", ""}, {"n2", "c", ""}, {"n2", "d", "data"}, {hostile, "e", ""}} {
		id, start := fmt.Sprint(i), fmt.Sprint("2026-01-10 ", 10+i)
		s.events(on(c.node, held(id, "red", 8, start+":00", start+":30", `, "source": "kubernetes", "name": "`+c.name+`"`)), straggler(id, c.node, c.phase, 10+i))
	}
	var got []string
	for _, n := range get[findings.NodeList](s, "/api/v1/nodes").Nodes {
		if got = append(got, fmt.Sprint(n.Node, " ", *n.Cost, n.Slowed, n.Repeats)); n.Command != nil {
			got = append(got, *n.Command)
		}
	}
	if want := "n1 4.00[1 0] true|kubectl cordon n1|n2 4.00[2 3] false|kubectl cordon n2|n3; reboot 2.00[5] false"; strings.Join(got, "|") != want {
		t.Errorf("%q", got)
	}
}

func TestNodeFailureCostsTheWorkSinceACheckpoint(t *testing.T) {
	rules := findings.DefaultRules
	rules.CheckpointEvery = minute(30).Sub(ten)
	s := newSite(t, at("2026-01-11 12:00"), app.Options{Findings: rules})
	s.prices(twoDollars)
	s.events(held("1", "red", 8, "2026-01-10 10:00", "2026-01-10 14:00", `, "state": "NODE_FAIL"`))
	if f := s.wantFindings("fault red 14400 8.00")[0]; f.Cause != "hardware" || f.Nodes[0] != "n1" {
		t.Errorf("%+v", f)
	}
}

func TestAWaitForADependencyStrandsNothing(t *testing.T) {
	const dump = `JobID|Account|State|Submit|Eligible|Start|End|NodeList|AllocTRES|ReqTRES
1|red|COMPLETED|2026-01-10T09:00:00|2026-01-10T09:00:00|2026-01-10T09:00:00|2026-01-10T12:00:00|n1|gres/gpu=4|gres/gpu=4
2|red|COMPLETED|2026-01-10T09:00:00|2026-01-10T09:00:00|2026-01-10T09:00:00|2026-01-10T12:00:00|n2|gres/gpu=4|gres/gpu=4
`
	for job, want := range map[string]int{
		"COMPLETED|2026-01-10T10:00:00|2026-01-10T10:00:00|2026-01-10T12:00:00|2026-01-10T13:00:00|n1|gres/gpu=8": 1,
		"COMPLETED|2026-01-10T10:00:00|2026-01-10T12:00:00|2026-01-10T12:00:00|2026-01-10T13:00:00|n1|gres/gpu=8": 0,
		"CANCELLED|2026-01-10T10:00:00|2026-01-10T10:00:00|None|2026-01-10T11:00:00|None assigned|":               1,
		"CANCELLED|2026-01-10T10:00:00|Unknown|None|2026-01-10T11:00:00|None assigned|":                           0,
		"PENDING|2026-01-10T10:00:00|2026-01-10T10:00:00|Unknown|Unknown|None assigned|":                          1,
		"PENDING|2026-01-10T10:00:00|Unknown|Unknown|Unknown|None assigned|":                                      0,
	} {
		s := afterTheDay(t, twoDollars)
		s.events(nodeN1, on("n2", nodeN1))
		s.post("/api/v1/import?name=jobs.txt", dump+"3|blue|"+job+"|gres/gpu=8\n")
		if got := get[findings.FindingList](s, "/api/v1/findings?kind=stranded").FindingCount; got != want {
			t.Errorf("%s: %d findings", job, got)
		}
	}
}
