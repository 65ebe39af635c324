//go:build integration

package integration

import (
	"bufio"
	"net/http"
	"os/exec"
	"strings"
	"testing"
)

func TestStaticBinarySaysWhatItLacks(t *testing.T) {
	data := t.TempDir()
	server, url := serve(t, "--data", data)
	write(t, url, "m v=1")
	stop(t, server)

	// The static build takes jobs, and refuses samples.
	server, url = serveWith(t, binary+"-static", "--data", data)
	cliOutput(t, "import", "../examples/jobs.txt", "--server", url)
	status, answer := request(t, url+"/write", "m v=2")
	if status != http.StatusNotImplemented || !strings.Contains(answer, "built without cgo") {
		t.Error(status, answer)
	}
	stop(t, server)

	_, url = serve(t, "--data", data)
	wantRows(t, url, "SELECT sum(v), (SELECT count(*) > 0 FROM jobs) FROM m", "[[1,true]]")
}

func TestLogsAreFollowedAcrossARestart(t *testing.T) {
	args := []string{"--data", t.TempDir(), "--listen", freeAddress(t)}
	server, url := serve(t, args...)
	write(t, url, `tf_system_log message="error one"`)

	follower := exec.CommandContext(t.Context(), binary, "logs", "error", "--follow", "--server", url)
	out, err := follower.StdoutPipe()
	check(t, err)
	check(t, follower.Start())
	t.Cleanup(func() { _ = follower.Wait() })
	lines := bufio.NewScanner(out)
	wantNextLine := func(want string) {
		t.Helper()
		if !lines.Scan() || !strings.HasSuffix(lines.Text(), want) {
			t.Fatalf("%q, want %s", lines.Text(), want)
		}
	}

	wantNextLine("error one")
	stop(t, server)
	serve(t, args...)
	write(t, url, "tf_system_log message=\"fine\"\ntf_system_log message=\"ERROR two\"")
	wantNextLine("ERROR two")
}
