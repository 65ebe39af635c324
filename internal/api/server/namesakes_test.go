package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/service/access"
)

// trainedOn returns 20 steps of two ranks. The step time and the host tell one run's steps from another's.
func trainedOn(run, cluster, job, host string, stepMS int) string {
	const format = `{"run": %q, "cluster": %q, "job": %q, "host": %q, "world": 2, "rank": %d, "step": %d, ` +
		`"ts_ms": %d, "step_ms": %d, "wait_ms": 1}` + "\n"
	var lines strings.Builder
	began := time.Now().Add(-30 * time.Second).UnixMilli()
	for step := range int64(20) {
		for rank := range 2 {
			fmt.Fprintf(&lines, format, run, cluster, job, host, rank, step, began+step*1000, stepMS)
		}
	}
	return lines.String()
}

func onCluster(cluster, event string) string {
	return strings.Replace(event, `"id":`, `"cluster": "`+cluster+`", "id":`, 1)
}

// twoTeams is a server with a token for an admin, and one each for the viewers of the accounts red and blue.
type twoTeams struct {
	*apptest.Running
	t *testing.T
}

func (s twoTeams) post(route, body string) {
	s.t.Helper()
	expect(s.t, "POST "+s.URL+"/api/v1/"+route, body, 200, "", bearer("admin")...)
}

// sees checks that a viewer is shown the step time of their own run, and never that of the other run.
func (s twoTeams) sees(viewer, run string, ownMS, otherMS int) {
	s.t.Helper()
	routes := []string{"/api/v1/runs", "/api/v1/runs/" + run, "/metrics"}
	if s.Samples != nil {
		routes = append(routes, "/api/v1/steps/heatmap?run="+run)
	}
	for _, route := range routes {
		answer := expect(s.t, "GET "+s.URL+route, "", 200, fmt.Sprint(ownMS), bearer(viewer)...)
		if strings.Contains(answer, fmt.Sprintf(":%d", otherMS)) ||
			strings.Contains(answer, fmt.Sprintf(" %d\n", otherMS)) {
			s.t.Errorf("%s shows %s the other run: %.2000s", route, viewer, answer)
		}
	}
}

func openForTwoTeams(t *testing.T, dir string) twoTeams {
	options := withTokens(
		apptest.Token("admin", access.Admin),
		apptest.Token("red", access.Viewer, "red"),
		apptest.Token("blue", access.Viewer, "blue"),
	)
	return twoTeams{Running: apptest.Open(t, dir, options), t: t}
}

func TestRunsOfOneNameStayApart(t *testing.T) {
	for name, of := range map[string]struct{ run, redCluster, redJob, blueCluster, blueJob string }{
		"two accounts": {run: "train", redCluster: "east", redJob: "1", blueCluster: "east", blueJob: "2"},
		"two clusters": {run: "slurm-777", redCluster: "east", redJob: "777", blueCluster: "west", blueJob: "777"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := openForTwoTeams(t, dir)
			redJob := onCluster(of.redCluster, liveJob(of.redJob, "red"))
			blueJob := onCluster(of.blueCluster, liveJob(of.blueJob, "blue"))
			s.post("events", batch(redJob, blueJob))
			s.post("steps", trainedOn(of.run, of.redCluster, of.redJob, "red", 731))
			s.post("steps", trainedOn(of.run, of.blueCluster, of.blueJob, "blue", 947))
			for range 2 { // before and after a restart
				run := "GET " + s.URL + "/api/v1/runs/" + of.run
				expect(t, "GET "+s.URL+"/api/v1/runs", "", 200, `"run_count":2`, bearer("admin")...)
				expect(t, run, "", 409, "account red on cluster east", bearer("admin")...)
				expect(t, run+"?account=blue", "", 200, `"step_ms":947`, bearer("admin")...)
				expect(t, run+"?account=blue", "", 404, "", bearer("red")...)
				s.sees("red", of.run, 731, 947)
				s.sees("blue", of.run, 947, 731)
				s.Stop()
				s = openForTwoTeams(t, dir)
			}
		})
	}
}

func TestARunMovesWithItsJob(t *testing.T) {
	dir := t.TempDir()
	s := openForTwoTeams(t, dir)
	job := liveJob("1", "red")
	s.post("events", batch(job))
	const exits = `{"run": "train", "job": "1", "rank": 0, "kind": "exit"}` + "\n" +
		`{"run": "train", "job": "1", "rank": 1, "kind": "exit"}`
	s.post("steps", trainedOn("train", "", "1", "n1", 731)+exits)
	expect(t, "GET "+s.URL+"/api/v1/runs/train", "", 200, `"state":"finished"`, bearer("red")...)

	later := time.Now().Add(time.Second).UTC().Format(time.RFC3339Nano)
	moved := strings.NewReplacer(
		`"account": "red"`, `"account": "blue"`,
		`"job": {`, `"observed": "`+later+`", "job": {`,
	).Replace(job)
	s.post("events", batch(moved))
	for range 2 { // before and after a restart
		expect(t, "GET "+s.URL+"/api/v1/runs/train", "", 404, "", bearer("red")...)
		expect(t, "GET "+s.URL+"/api/v1/runs", "", 200, `"runs":[]`, bearer("red")...)
		expect(t, "GET "+s.URL+"/api/v1/steps/heatmap?run=train", "", 403, "", bearer("red")...)
		expect(t, "GET "+s.URL+"/api/v1/runs/train", "", 200, `"account":"blue"`, bearer("blue")...)
		s.Stop()
		s = openForTwoTeams(t, dir)
	}
}
