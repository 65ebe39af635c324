package server_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/alerting/alert"
)

// issue creates a token, and returns its secret.
func issue(t *testing.T, url, request string, headers ...string) string {
	t.Helper()
	answer := expect(t, "POST "+url+"/api/v1/tokens", request, 200, `"secret":"gputally_`, headers...)
	return decode[access.Issued](t, answer).Secret
}

func TestTokensAreIssuedKeptAsDigestsAndEnded(t *testing.T) {
	var log bytes.Buffer
	s := newSite(t, at("2026-02-01 00:00"), app.Options{Log: slog.New(slog.NewJSONHandler(&log, nil))})
	s.refuses("/api/v1/tokens", `{"name": "n", "role": "ingest"}`, 422, "the first must have the role admin")
	root := issue(t, s.URL, `{"name": "root", "role": "admin"}`)
	admin := bearer(root)
	statement := func() string { return "GET " + s.URL + "/api/v1/statement" } // A restart changes the URL.
	expect(t, statement(), "", 401, "")
	for asked, why := range map[string]string{
		`{"name": "ROOT", "role": "viewer"}`:                 "there is a token called root",
		`{"name": "a/b", "role": "viewer"}`:                  "no name for a token",
		`{"name": "a", "role": "veiwer"}`:                    "did you mean",
		`{"name": "a", "role": "admin", "accounts": ["x"]}`:  "only a viewer",
		`{"name": "a", "role": "viewer", "expires": "soon"}`: "not a length of time",
		`{"name": "a", "role": "viewer", "accounts": [""]}`:  "is empty",
	} {
		expect(t, "POST "+s.URL+"/api/v1/tokens", asked, 422, why, admin...)
	}
	brief := issue(t, s.URL, `{"name": "brief", "role": "viewer", "expires": "1h"}`, admin...)
	lasting := issue(t, s.URL, `{"name": "lasting", "role": "viewer"}`, admin...)
	s.restart()
	expect(t, statement(), "", 200, "", bearer(brief)...)
	s.setClock(s.now().Add(fleet.Hour))
	expect(t, statement(), "", 401, "", bearer(brief)...)

	expect(t, "POST "+s.URL+"/api/v1/tokens/revoke?name=nobody", "", 404, "no token of that name", admin...)
	expect(t, "POST "+s.URL+"/api/v1/tokens/revoke?name=lasting", "", 200, `"revoked":"2026-02-01T01:00:00Z"`, admin...)
	again := issue(t, s.URL, `{"name": "lasting", "role": "viewer"}`, admin...)
	expect(t, statement(), "", 401, "", bearer(lasting)...)
	expect(t, statement(), "", 200, "", bearer(again)...)
	tokenList := expect(t, "GET "+s.URL+"/api/v1/tokens", "", 200, `"created_by":"root"`, admin...)
	auditLog := expect(t, "GET "+s.URL+"/api/v1/audit", "", 200, "name=lasting", admin...)

	// Revoking the last tokens does not open the server to everyone.
	for _, name := range []string{"lasting", "root"} {
		expect(t, "POST "+s.URL+"/api/v1/tokens/revoke?name="+name, "", 200, "", admin...)
	}
	s.restart()
	expect(t, statement(), "", 401, "")
	expect(t, statement(), "", 401, "", admin...)
	s.Stop()
	books, err := os.ReadFile(filepath.Join(s.dir, "books.db"))
	must(t, err)
	if !strings.Contains(string(books), `"name":"brief"`) {
		t.Error("the books do not hold the tokens as plain text, so searching them proves nothing")
	}
	everything := tokenList + auditLog + log.String() + string(books)
	for _, secret := range []string{root, brief, lasting, again} {
		if strings.Contains(everything, secret) {
			t.Error("a secret is in an answer, the log or the books")
		}
	}
}

func TestAdminActionsAreAuditedAndSigned(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	admin := bearer(issue(t, s.URL, `{"name": "root", "role": "admin"}`))
	const credit = `{"account": "blue", "amount": "-5", "reason": "goodwill", "by": "ann"}`
	expect(t, "POST "+s.URL+"/api/v1/adjustments", credit, 200, `"by":"ann (token root)"`, admin...)
	expect(t, "POST "+s.URL+"/api/v1/periods", `{"month": "2027-01"}`, 409, "", admin...)
	// The clock does not move, so the next entry's key would collide with those from before the restart.
	s.restart()
	expect(t, "GET "+s.URL+"/api/v1/backup", "", 200, "", admin...)
	page := viewAt[wire.AuditPage](t, s.URL+"/api/v1/audit", admin...)
	var got []string
	for _, e := range page.Entries {
		got = append(got, fmt.Sprintf("%s by %s: %t %.17s", e.Action, e.Proof, e.Outcome.OK, e.Outcome.Note))
	}
	wantNewest := strings.Join([]string{
		"GET /api/v1/backup by token: true ",
		"POST /api/v1/periods by token: false Conflict",
		"POST /api/v1/adjustments by token: true entry 1, on the b",
		"POST /api/v1/tokens by loopback: true ",
		"POST /api/v1/periods by loopback: true 2026-01 sha256:",
	}, "\n")
	const wantOldest = "POST /api/v1/import by loopback: true price book sha256"
	all := strings.Join(got, "\n")
	if !strings.HasPrefix(all, wantNewest) || !strings.HasSuffix(all, wantOldest) {
		t.Errorf("the audit log is:\n%s", all)
	}
	if adjustment := page.Entries[2]; !strings.Contains(adjustment.Request, "goodwill") {
		t.Errorf("the entry lacks its request: %+v", adjustment)
	}
}

func TestLimitedViewersGetTheirOwnMetricsAndLogs(t *testing.T) {
	s := twoAccounts(t)
	for _, family := range []string{`gputally_cost_total{account="%s"`, `gputally_job_gpus{account="%s"`} {
		expect(t, "GET "+s.URL+"/metrics", "", 200, fmt.Sprintf(family, "secret"), bearer("finance")...)
		page := expect(t, "GET "+s.URL+"/metrics", "", 200, fmt.Sprintf(family, "vision"), bearer("lead")...)
		if strings.Contains(page, "go_goroutines") ||
			!strings.Contains(page, "gputally_running_jobs 1") ||
			!strings.Contains(page, `gputally_run_verdict{run="train"`) {
			t.Error(page)
		}
	}
	if s.Samples == nil {
		return
	}
	pod := func(namespace, name, account string) string {
		return fmt.Sprintf(`{"kind": "job", "id": "%s-%s-%s",
		"job": {"alias": "%[1]s/%[2]s", "namespace": %[1]q, "account": %[3]q, "gpus": [{"count": "1"}],
			"start": "2026-01-01T00:00:00Z", "end": "2026-01-02T00:00:00Z"}}`, namespace, name, account)
	}
	post := func(route, body string, status int) {
		expect(t, "POST "+s.URL+route, body, status, "", bearer("node")...)
	}
	sees := func(want string) {
		t.Helper()
		page := viewAt[struct{ Lines []struct{ Message string } }](t, s.URL+"/api/v1/logs", bearer("lead")...)
		if got := fmt.Sprint(page.Lines); got != want {
			t.Errorf("the lines are %s, want %s", got, want)
		}
	}
	post("/api/v1/events", batch(
		pod("vision", "train", "vision"),
		pod("shared", "ours", "vision"),
		pod("shared", "theirs", "secret"),
		pod("shared", "both", "vision"),
		pod("shared", "both", "secret"),
	), 200)
	for _, from := range []string{
		"vision,pod=sidecar",
		"shared,pod=ours", "shared,pod=theirs", "shared,pod=both", "shared,pod=sidecar",
		"other,pod=ours", "other,pod=1",
	} {
		post("/write", fmt.Sprintf(`tf_system_log,namespace=%s message=%[1]q`, from), 204)
	}
	sees("[{of vision} {vision,pod=sidecar} {shared,pod=ours}]")

	// Once another account runs in the namespace, the viewer sees only its own pods there.
	post("/api/v1/events", batch(pod("vision", "guest", "secret")), 200)
	sees("[{of vision} {shared,pod=ours}]")
}

func TestLimitedWebSocketHearsItsOwnUntilRevoked(t *testing.T) {
	s := twoAccounts(t)
	secret := issue(t, s.URL, `{"name": "v", "role": "viewer", "accounts": ["Vision"]}`, bearer("admin")...)
	expect(t, "GET "+s.URL+"/ws?topics=samples", "", 403, "has the topics", bearer(secret)...)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	options := &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + secret}}}
	conn, _, err := websocket.Dial(ctx, s.URL+"/ws", options) //nolint:bodyclose // the library closes it
	must(t, err)
	defer func() { _ = conn.CloseNow() }()
	for _, job := range []struct{ account, id string }{{"secret", "secret"}, {"vision", "1"}} {
		call(t, "POST "+s.URL+"/write", "secret v=1", bearer("node")...)
		another := liveJob("more-"+job.account, job.account)
		expect(t, "POST "+s.URL+"/api/v1/events", batch(another), 200, "", bearer("node")...)
		exit := `{"run": "train", "job": "` + job.id + `", "rank": 0, "kind": "exit"}`
		expect(t, "POST "+s.URL+"/api/v1/steps", exit, 200, "", bearer("node")...)
	}
	for i, want := range []string{`{"added":null,"kind":"events"}`, `"job":"1"`} {
		if _, message, err := conn.Read(ctx); err != nil || !strings.Contains(string(message), want) {
			t.Fatalf("message %d: %s %v", i, message, err)
		}
	}
	expect(t, "POST "+s.URL+"/api/v1/tokens/revoke?name=v", "", 200, "", bearer("admin")...)
	if _, message, err := conn.Read(ctx); err == nil || ctx.Err() != nil {
		t.Errorf("after the token was revoked: %s %v", message, err)
	}
}

// fakeSource is an app.Source whose settings the test changes.
type fakeSource struct{ next app.Settings }

func (f *fakeSource) Reread(apply func(app.Settings, []string) error) error {
	return apply(f.next, nil)
}

func TestReloadKeepsAlertsAndTellsNobodyTwice(t *testing.T) {
	first := newInbox(t, "first", alert.Webhook)
	second := newInbox(t, "second", alert.Webhook)
	source := new(fakeSource)
	source.next.Alerts = alert.Config{
		Every:     time.Hour,
		Rules:     compile(t, depthRule),
		Receivers: []alert.Receiver{first.Receiver},
	}
	source.next.Alerts.Rules[0].AwaitsTables = true
	s := newSite(t, ten, app.Options{Source: source, Settings: source.next})
	s.needSamples()
	s.backlog(0, 30, "account=red,name=a", 50)
	s.alertsAt(1, "deep")
	fired := s.alertsAt(15, "deep")
	first.want(t, fired[0].ID)

	source.next.Alerts.Receivers = []alert.Receiver{first.Receiver, second.Receiver}
	s.post("/api/v1/reload", "")
	s.alertsAt(16, "deep")
	second.want(t, fired[0].ID)

	// One broken rule stops the whole reload, prices included.
	source.next.PriceBook = []byte("prices: [{rate: 9}]")
	source.next.Alerts.Rules = compile(t, alert.Definition{Name: "broken", SQL: "SELECT nothing"})
	s.refuses("/api/v1/reload", "", 422, "nothing was reloaded")
	s.wantText("/api/v1/prices", `"yaml":null`)
	if statesOf(s.alertsAt(17, "deep")) != statesOf(fired) {
		t.Error("the old rule is not in force")
	}
	source.next.Alerts.Rules = []*alert.Rule{}
	s.post("/api/v1/reload", "")
	s.wantText("/api/v1/prices", "rate: 9")
	s.alertsAt(18, "deep")
	first.want(t, `"state":"resolved"`) // No second "firing" message came before it.
}
