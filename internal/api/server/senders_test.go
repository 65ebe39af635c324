package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/service/access"
)

func jobOn(cluster, id, account, gpus string) string {
	return fmt.Sprintf(`{"kind": "job", "cluster": %q, "id": %q,
		"job": {"account": %q, "gpus": [%s], "start": "2026-11-01T10:00:00Z", "end": "2026-11-01T11:00:00Z"}}`,
		cluster, id, account, gpus)
}

func faultOn(id, node string) string {
	return fmt.Sprintf(`{"kind": "fault", "id": %q,
		"fault": {"node": %q, "kind": "xid", "xid": 79, "class": "hardware", "start": "2026-11-01T10:00:00Z"}}`,
		id, node)
}

const twoGPUs = `{"count": "2"}`

func TestAnAgentSpeaksOnlyForItsNodes(t *testing.T) {
	s := apptest.Open(t, t.TempDir(), withTokens(tokens...))
	events := "POST " + s.URL + "/api/v1/events"
	agent := bearer("agent")
	expect(t, events, batch(faultOn("theirs", "n3")), 200, "", bearer("admin")...)

	expect(t, events, batch(faultOn("mine", "n1")), 200, `"added":1`, agent...)
	expect(t, events, batch(faultOn("other", "n3")), 403, "bound to n[1-2]", agent...)
	expect(t, events, batch(faultOn("theirs", "n1")), 403, "bound to n[1-2]", agent...)
	withAJob := batch(faultOn("more", "n1"), jobOn("a", "1", "red", twoGPUs))
	expect(t, events, withAJob, 403, "samples and faults", agent...)
	expect(t, events, batch(nodeN1), 403, "samples and faults", agent...)
	if s.Samples == nil {
		return
	}

	samples := "POST " + s.URL + "/write"
	expect(t, samples, "gpu_readings,node=n2.example.org,uuid=a utilization_percent=1", 204, "", agent...)
	for _, line := range []string{
		"gpu_readings,node=n3,uuid=a v=1",
		"gpu_readings,uuid=a v=1",
		"training_steps,node=n1 v=1",
		"DCGM_FI_DEV_GPU_UTIL,node=n1 v=1",
	} {
		expect(t, samples, line, 403, "this token", agent...)
	}
	wantRows(t, s.URL, "SELECT count(*) FROM gpu_readings", "[[1]]", bearer("admin")...)
}

func TestAFollowerSpeaksOnlyForItsCluster(t *testing.T) {
	url := apptest.Start(t, tokens...)
	events := "POST " + url + "/api/v1/events"
	follower := bearer("follower")
	expect(t, events, batch(jobOn("b", "1", "blue", twoGPUs)), 200, "", bearer("admin")...)

	expect(t, events, batch(jobOn("a", "1", "red", twoGPUs)), 200, `"added":1`, follower...)
	for _, event := range []string{jobOn("b", "1", "red", ""), jobOn("", "1", "red", ""), nodeN1, faultOn("f", "n1")} {
		expect(t, events, batch(event), 403, "cluster a", follower...)
	}
	const otherCluster = "id,cluster,start,duration,gpus\n1,b,2026-11-01,60,8\n"
	expect(t, "POST "+url+"/api/v1/import", otherCluster, 403, "cluster a", follower...)
	expect(t, "GET "+url+"/api/v1/clusters/resume?cluster=b", "", 403, "cluster a", follower...)
	expect(t, "GET "+url+"/api/v1/statement", "", 200,
		`"total":{"jobs":2,"attempts":2,"gpu_seconds":"14400"`, bearer("admin")...)
}

func TestAStepsTokenIsDerivedAndEndsWithItsParent(t *testing.T) {
	url := apptest.Start(t, tokens...)
	parent := issue(t, url, `{"name": "ops", "role": "admin"}`, bearer("admin")...)
	derived := bearer(access.StepsSecret(parent))
	steps := "POST " + url + "/api/v1/steps"
	const step = `{"run": "r", "rank": 0, "step": 1, "step_ms": 5}`

	expect(t, steps, step, 200, `"accepted":1`, derived...)
	expect(t, "POST "+url+"/api/v1/events", batch(nodeN1), 403, "only send the steps", derived...)
	expect(t, "GET "+url+"/api/v1/statement", "", 403, "only send the steps", derived...)
	expect(t, steps, step, 401, "", bearer(access.StepsSecret("finance"))...)

	expect(t, "POST "+url+"/api/v1/tokens/revoke?name=ops", "", 200, "", bearer("admin")...)
	expect(t, steps, step, 401, "", derived...)
}

func TestRecordsNameTheirSenderAndRewritesAreAudited(t *testing.T) {
	url := apptest.Start(t, tokens...)
	events := "POST " + url + "/api/v1/events"
	admin := bearer("admin")
	usual := batch(jobOn("a", "1", "vision", twoGPUs), jobOn("a", "2", "vision", twoGPUs))
	expect(t, events, usual, 200, "", bearer("follower")...)
	if log := expect(t, "GET "+url+"/api/v1/audit", "", 200, "", admin...); strings.Contains(log, "events") {
		t.Error("a follower's usual post is in the audit log:", log)
	}

	rewrites := batch(jobOn("a", "1", "vision", ""), jobOn("a", "2", "speech", twoGPUs), nodeN1)
	expect(t, events, rewrites, 200, "", bearer("node")...)
	for _, change := range []string{
		"job 1 is withdrawn",
		`job 2 moves from account \"vision\" to \"speech\"`,
		"node n1 is added",
	} {
		expect(t, "GET "+url+"/api/v1/audit", "", 200, change, admin...)
	}
	for _, sender := range []string{"token file follower", "token file node"} {
		expect(t, "GET "+url+"/api/v1/events", "", 200, `"sender":"`+sender+`"`, admin...)
	}
}

func TestWrongTokensAreLimitedAndLockNobodyOut(t *testing.T) {
	url := apptest.Start(t, tokens...)
	statement := "GET " + url + "/api/v1/statement"
	long := issue(t, url, `{"name": "ops", "role": "viewer"}`, bearer("admin")...)
	// One wrong token, such as a revoked agent's, is not limited however often it is repeated.
	for range 30 {
		expect(t, statement, "", 401, "", bearer("stale")...)
	}

	answered := 0
	for i := range 100 {
		status, _ := call(t, statement, "", bearer(fmt.Sprint("guess", i))...)
		if status != http.StatusTooManyRequests {
			answered++
		}
	}
	if answered < 5 || answered > 20 {
		t.Errorf("%d of 100 guesses were answered", answered)
	}
	// A right token that could have been guessed is refused too, or the limit would not slow the guessing.
	expect(t, statement, "", 429, "too many wrong tokens", bearer("finance")...)
	expect(t, statement, "", 200, "", bearer("admin")...)
	expect(t, statement, "", 200, "", bearer(long)...)
}

func TestTheOwnersProxyDoesNotLetOtherMachinesIn(t *testing.T) {
	statement := "GET " + apptest.Start(t) + "/api/v1/statement"
	expect(t, statement, "", 200, "", "X-Forwarded-For", "127.0.0.1")
	for _, headers := range [][]string{
		{"X-Forwarded-For", "192.0.2.1"},
		{"X-Forwarded-For", "127.0.0.1, 192.0.2.1"},
		{"X-Real-Ip", "192.0.2.1"},
		{"Forwarded", "for=192.0.2.1"},
		{"Host", "gpus.example.org"},
	} {
		expect(t, statement, "", 401, "only the user who started it", headers...)
	}
}
