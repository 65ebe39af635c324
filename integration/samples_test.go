//go:build integration

package integration

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
)

// request sends a GET, or a POST if there is a body. The status is 0 if nothing answered.
func request(t testing.TB, url, body string) (status int, answer string) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a test of the answer shows if it is cut off
	return response.StatusCode, string(text)
}

func write(t testing.TB, url, lines string) {
	t.Helper()
	if status, answer := request(t, url+"/write?precision=ms", lines); status != http.StatusNoContent {
		t.Fatal(status, answer)
	}
}

// rowsOf returns the JSON of a query's rows, or why there are none.
func rowsOf(t testing.TB, url, sql string) string {
	_, answer := request(t, url+"/api/v1/sql", fmt.Sprintf(`{"sql": %q}`, sql))
	var result struct{ Rows json.RawMessage }
	if json.Unmarshal([]byte(answer), &result) != nil || result.Rows == nil {
		return answer
	}
	return string(result.Rows)
}

func wantRows(t testing.TB, url, sql, want string) {
	t.Helper()
	if got := rowsOf(t, url, sql); got != want {
		t.Fatalf("%s\n got %.1000s\nwant %.1000s", sql, got, want)
	}
}

func waitForAnswer(t testing.TB, url, want string) {
	t.Helper()
	var last string
	defer func() {
		if t.Failed() {
			t.Logf("the last answer: %.1000s", last)
		}
	}()
	eventually(t, want+" from "+url, func() bool {
		var status int
		status, last = request(t, url, "")
		return status/100 == 2 && strings.Contains(last, want)
	})
}

func TestStaticBinarySaysWhatItLacks(t *testing.T) {
	data := t.TempDir()
	server, url := serve(t, "--data", data)
	write(t, url, "m v=1")
	stop(t, server)

	server, url = serveWith(t, binary+"-static", "--data", data)
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url)
	if status, answer := request(t, url+"/write", "m v=2"); status != http.StatusNotImplemented || !strings.Contains(answer, "built without cgo") {
		t.Error(status, answer)
	}
	stop(t, server)

	_, url = serve(t, "--data", data)
	wantRows(t, url, "SELECT sum(v), (SELECT count(*) > 0 FROM jobs) FROM m", "[[1,true]]")
}

func TestLogsAreFollowedAcrossARestart(t *testing.T) {
	args := []string{"--data", t.TempDir(), "--listen", "127.0.0.1:" + freePort(t)}
	server, url := serve(t, args...)
	write(t, url, `tf_system_log message="error one"`)
	follower := exec.CommandContext(t.Context(), binary, "logs", "error", "--follow", "--server", url)
	out, err := follower.StdoutPipe()
	check(t, errors.Join(err, follower.Start()))
	t.Cleanup(func() { _ = follower.Wait() })
	lines := bufio.NewScanner(out)
	next := func(want string) {
		t.Helper()
		if !lines.Scan() || !strings.HasSuffix(lines.Text(), want) {
			t.Fatalf("%q, want %s", lines.Text(), want)
		}
	}
	next("error one")
	stop(t, server)
	serve(t, args...)
	write(t, url, "tf_system_log message=\"fine\"\ntf_system_log message=\"ERROR two\"")
	next("ERROR two")
}
