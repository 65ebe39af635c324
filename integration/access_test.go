//go:build integration

package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// serveAt is serve for a test that needs to know the address beforehand, or all of the log.
func serveAt(t *testing.T, port string, args ...string) (*exec.Cmd, *transcript) {
	log := new(transcript)
	server := start(t, log, binary, append([]string{"serve", "--no-agent", "--tz", "UTC", "--listen", "127.0.0.1:" + port}, args...)...)
	eventually(t, "the server", func() bool { return hasAny(log.String(), " is serving ", "gputally: ") })
	if !strings.Contains(log.String(), " is serving ") {
		t.Fatal(log)
	}
	return server, log
}

// lands waits for a page that has some text, through any redirects.
func (b *browser) lands(text string) {
	b.t.Helper()
	eventually(b.t, text, func() bool {
		found, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](fmt.Sprintf("document.body.innerText.includes(%q)", text))) // it fails while there is no page
		return found
	})
}

func TestSignInThroughARealProvider(t *testing.T) {
	t.Parallel()
	dir, port, providerPort := t.TempDir(), freePort(t), freePort(t)
	url, admin := "http://127.0.0.1:"+port, writeFile(t, dir, "admin.token", "admin-hunter2")
	writeFile(t, dir, "secret", "client-hunter2")
	config := writeFile(t, dir, "gputally.yaml", fmt.Sprintf(`{data: books, log: {format: json, level: debug}, tokens: [{file: admin.token}],
oidc: {issuer: "http://localhost:%s", client_id: gputally, client_secret_file: secret, url: %q, scopes: [groups],
  groups: {ops: {role: admin}, speech: {accounts: [speech]}, robots: {accounts: [robotics]}}}}`, providerPort, url))
	server, log := serveAt(t, port, "--config", config, "--rate", "2")
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url, "--token-file", admin)
	_, whileDown := request(t, url+"/auth/login", "")
	wantText(t, whileDown, "log says why")
	start(t, nil, "node", "testdata/provider.js", providerPort, url+"/auth/callback")
	waitForAnswer(t, "http://localhost:"+providerPort+"/.well-known/openid-configuration", "issuer")

	b := openBrowser(t, url)
	signIn := func(name string) {
		_, err := chromedp.Call(b.ctx, network.ClearBrowserCookies, struct{}{})
		check(t, err)
		b.do(chromedp.Navigate(url + "/?month=2026-11&page=costs"))
		b.lands("Or give a token")
		b.excuse("status of 40")
		b.inspectAsItIs()
		b.do(chromedp.Click("a.button"))
		b.lands("Who are you?")
		b.do(chromedp.SendKeys("[name=name]", name+kb.Enter))
	}
	signIn("guests")
	b.lands("guests@example.org, you are in none of the groups")
	b.do(chromedp.Click("a.button"))
	b.lands("Or give a token")
	signIn("speech+robots")
	if b.lands("robotics"); !strings.Contains(b.text(), "speech") || hasAny(b.text(), "vision") || b.param("page") != "costs" || b.eval("document.cookie") != "" {
		t.Error(b.text())
	}
	b.shows("Live")
	stop(t, server)
	b.click("button", "Sign out")
	b.shows("You are still signed in")
	_, later := serveAt(t, port, "--config", config)
	b.do(chromedp.Reload())
	b.lands("robotics")
	b.eval(`named("button", "Sign out").click()`)
	b.lands("Or give a token")
	b.excuse("status of 401", "WebSocket", "ERR_CONNECTION")

	signIn("ops")
	b.lands("vision")
	b.eval(`import("/static/lib/api.js").then(({call, posting}) => call("periods", {}, posting({month: "2026-11", force: true, by: "someone else"})))`)
	told := output(t, "", binary, "audit", "--server", url, "--token-file", admin) + output(t, "", binary, "periods", "--server", url, "--token-file", admin)
	if wantText(t, told, "ops@example.org (sign-in)", "sign in"); strings.Count(told, "ops@example.org") != 3 {
		t.Error(told)
	}

	// A callback counts only in the browser that began the sign-in.
	jar, _ := cookiejar.New(nil)
	for _, step := range [][2]string{{"/auth/login", "200 OK"}, {"/auth/callback?state=other&code=any", "400 Bad Request"}} {
		response, err := (&http.Client{Jar: jar}).Get(url + step[0]) //nolint:noctx // both ends are the test's own
		check(t, err)
		if check(t, response.Body.Close()); response.Status != step[1] {
			t.Error(step, response.Status)
		}
	}
	for line := range strings.Lines(log.String() + later.String()) {
		if !json.Valid([]byte(line)) || strings.Contains(line, "hunter2") {
			t.Error("the log has", line)
		}
	}
}

func TestCertificateIsReloadedAndABadOneIsNot(t *testing.T) {
	t.Parallel()
	dir, port, roots := t.TempDir(), freePort(t), x509.NewCertPool()
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	renew := func(name string) {
		output(t, "", "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN="+name, "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
		text, err := os.ReadFile(cert)
		check(t, err)
		roots.AppendCertsFromPEM(text)
	}
	served := func() string {
		conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		check(t, err)
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	renew("first")
	_, log := serveAt(t, port, "--data", dir, "--tls-cert", cert, "--tls-key", key)
	output(t, "", "env", "SSL_CERT_FILE="+cert, binary, "import", "../examples/jobs.txt", "--server", "https://127.0.0.1:"+port)
	wantFailure(t, "certificate", "jobs", "--server", "https://127.0.0.1:"+port)
	writeFile(t, dir, "key.pem", "half written")
	eventually(t, "a warning", func() bool { return served() == "first" && strings.Contains(log.String(), "the old one stays in use") })
	renew("second")
	eventually(t, "the new certificate", func() bool { return served() == "second" })
}

func TestReloadTakesAllOrNothing(t *testing.T) {
	t.Parallel()
	dir, port := t.TempDir(), freePort(t)
	token, url := writeFile(t, dir, "token", "first"), "http://127.0.0.1:"+port
	configure := func(rate, sql, more string) string {
		writeFile(t, dir, "prices.yaml", "prices: [{rate: "+rate+"}]")
		return writeFile(t, dir, "gputally.yaml", "data: books\nprices: prices.yaml\ntokens: [{file: token}]\nalerts: {every: 1s, rules: [{name: mine, sql: \""+sql+"\"}]}\n"+more)
	}
	to := []string{"--server", url, "--token-file", token}
	ask := func(stdin string, args ...string) string { return output(t, stdin, binary, append(args, to...)...) }
	costs := func(want string) {
		if t.Helper(); *statement(t, to...).Total.Cost != want {
			t.Error("the cost is not", want)
		}
	}
	server, log := serveAt(t, port, "--config", configure("1", "SELECT 'old' AS which", ""))
	ask("id,start,duration,gpus\n1,2026-11-01,3600,1\n", "import", "-")
	for _, bad := range [][3]string{{"free", "SELECT 1", "prices.yaml:1"}, {"2", "SELECT nothing", "gputally.yaml:4: the alert rule mine cannot run"}} {
		configure(bad[0], bad[1], "")
		wantFailure(t, bad[2], append([]string{"config", "reload"}, to...)...)
		costs("1.00")
	}
	check(t, server.Process.Signal(syscall.SIGHUP))
	eventually(t, "a refusal", func() bool { return strings.Contains(log.String(), "the old configuration stays in force") })

	configure("3", "SELECT 'new' AS which", "idle: {below_percent: 9}\nbudgets: {lab: 5}")
	writeFile(t, dir, "token", "second")
	check(t, server.Process.Signal(syscall.SIGHUP))
	eventually(t, "a reload", func() bool { return strings.Contains(log.String(), `only after a restart" keys=[idle]`) })
	costs("3.00")
	wantText(t, ask("", "budgets"), "lab")
	wantFailure(t, "valid token", "jobs", "--server", url, "--token-file", writeFile(t, dir, "old", "first"))
	eventually(t, "the new rule", func() bool { return strings.Contains(ask("", "alerts", "--format", "json"), `"which": "new"`) })

	// A book that is imported outlasts a reload whose own has not changed.
	ask("prices: [{rate: 4}]", "import", "-")
	wantText(t, ask("", "config", "reload"), "the same prices")
	costs("4.00")
}

func TestSecretsStayOutOfArgumentsLogsAndAnswers(t *testing.T) {
	t.Parallel()
	dir, port, dead := t.TempDir(), freePort(t), "127.0.0.1:"+freePort(t)
	secret, url := writeFile(t, dir, "secret", "hunter2"), "http://127.0.0.1:"+port
	writeFile(t, dir, "slack", "http://"+dead+"/hooks/hunter2")
	config := writeFile(t, dir, "gputally.yaml", strings.ReplaceAll(`{data: books, log: {level: debug}, tokens: [{file: secret}],
forward: [{type: influx, url: "http://u:hunter2@DEAD/write?p=hunter2", token_file: secret}, {type: greptime, url: "http://DEAD", user: u, password_file: secret}],
alerts: {every: 1s, rules: [{name: r, sql: SELECT 1}], receivers: [{type: slack, url_file: slack}, {type: webhook, url: "http://u:hunter2@DEAD", token_file: secret}]}}`, "DEAD", dead))
	_, log := serveAt(t, port, "--config", config)
	_, told := request(t, url+"/write?p=hunter2", "m v=1\nbad")
	_, refused := request(t, url+"/write?p=hunter2-wrong", "m v=1")
	eventually(t, "each to fail", func() bool {
		return !slices.ContainsFunc([]string{"target=influx", "target=greptime", "receiver=slack", "receiver=webhook"}, func(name string) bool { return !strings.Contains(log.String(), name) })
	})
	for _, command := range []string{"alerts --format json", "audit", "token list", "config reload"} {
		told += output(t, "", binary, append(strings.Fields(command), "--server", url, "--token-file", secret)...)
	}
	told += refused + output(t, "", binary, "config", "check", config)

	standby, itsLog := serveAt(t, freePort(t), "--data", t.TempDir(), "--books", "postgres://u:hunter2@"+dead+"/db", "--samples=clickhouse://u:hunter2@"+dead+"/db?sql_user=r&sql_password=hunter2")
	eventually(t, "a failure", func() bool { return strings.Contains(itsLog.String(), "standing by") })
	arguments, err := os.ReadFile(fmt.Sprint("/proc/", standby.Process.Pid, "/cmdline"))
	check(t, err)
	for line := range strings.Lines(told + log.String() + itsLog.String() + string(arguments)) {
		if strings.Contains(line, "hunter2") {
			t.Errorf("%q", line)
		}
	}
}
