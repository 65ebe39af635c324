//go:build integration

// Package integration tests the built binary together with real programs: a browser, Slurm and its database, a
// Kubernetes API server, PostgreSQL, ClickHouse, Prometheus, VictoriaMetrics and InfluxDB. .ci/run installs them.
//
// The helpers that many tests share are in these files:
//   - main_test.go runs programs and waits for conditions.
//   - answers_test.go sends requests to a server and checks the answers.
//   - machine_test.go simulates a node with GPUs, for the agent.
//   - apiserver_test.go and follow_slurm_test.go start Kubernetes and Slurm.
//   - network_test.go makes network namespaces whose links can be cut.
//   - browser_test.go drives the dashboard.
package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
)

// binary is the absolute path of the program under test. Its other builds add "-static" or "-agent" to the name.
var binary string

const (
	// servingMessage is part of the line that a server logs once it listens.
	servingMessage = " is serving "
	// conditionPollInterval is how often eventually and settles ask again.
	conditionPollInterval = 200 * time.Millisecond
)

func TestMain(m *testing.M) {
	if err := findBinary(); err != nil {
		fmt.Fprintln(os.Stderr, "run these with `make integration`:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func findBinary() error {
	path, err := filepath.Abs("../bin/gputally")
	if err != nil {
		return err
	}
	binary = path
	_, err = os.Stat(binary)
	return err
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a program to its end and returns its standard output. The test stops if the program fails.
func output(t testing.TB, stdin, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdin = strings.NewReader(stdin)
	command.Stderr = &stderr
	command.WaitDelay = 5 * time.Second
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s\n%s", program, args, err, out, &stderr)
	}
	return string(out)
}

// cliOutput runs gputally with no input and returns its standard output.
func cliOutput(t testing.TB, args ...string) string {
	t.Helper()
	return output(t, "", binary, args...)
}

// fromJSON decodes a text. The test stops if the text is not valid.
func fromJSON[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	check(t, json.Unmarshal([]byte(text), &value))
	return value
}

// statement runs `gputally statement` in UTC and returns the result.
func statement(t testing.TB, args ...string) ledger.Statement {
	t.Helper()
	args = append([]string{"statement", "--tz", "UTC", "--format", "json"}, args...)
	return fromJSON[ledger.Statement](t, cliOutput(t, args...))
}

// start runs a program until the test ends.
func start(t testing.TB, stderr io.Writer, program string, args ...string) *exec.Cmd {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stderr = stderr
	check(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	return command
}

// stop sends SIGTERM to a program and expects it to exit without an error.
func stop(t testing.TB, program *exec.Cmd) {
	t.Helper()
	check(t, program.Process.Signal(syscall.SIGTERM))
	check(t, program.Wait())
}

// kill ends a program as a crash would, and waits until it is gone.
func kill(t *testing.T, program *exec.Cmd) {
	t.Helper()
	check(t, program.Process.Kill())
	_ = program.Wait()
}

// serve starts a server on a free port, and returns its process and its URL.
func serve(t testing.TB, args ...string) (*exec.Cmd, string) {
	t.Helper()
	return serveWith(t, binary, args...)
}

// serveWith is like serve, for another build of the program or a script that wraps it.
func serveWith(t testing.TB, program string, args ...string) (*exec.Cmd, string) {
	t.Helper()
	log, logWriter, err := os.Pipe()
	check(t, err)
	args = append([]string{"serve", "--tz", "UTC", "--listen", "127.0.0.1:0"}, args...)
	server := start(t, logWriter, program, args...)
	check(t, logWriter.Close())

	var startupLog string
	lines := bufio.NewScanner(log)
	for !strings.Contains(startupLog, servingMessage) && lines.Scan() {
		startupLog += lines.Text() + "\n"
	}
	// The server would block on a full pipe if nothing read the rest of its log.
	go func() {
		defer log.Close()
		_, _ = io.Copy(io.Discard, log)
	}()

	match := regexp.MustCompile(`serving (http://\S+)`).FindStringSubmatch(startupLog)
	if match == nil {
		t.Fatalf("the server said: %s", startupLog)
	}
	return server, match[1]
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	check(t, err)
	return port
}

// freeAddress returns a loopback address with a free port, such as "127.0.0.1:40123".
func freeAddress(t testing.TB) string {
	t.Helper()
	return "127.0.0.1:" + freePort(t)
}

// writeFile writes a file into a directory and returns the file's path.
func writeFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// eventually waits until done returns true. The test stops if that takes more than two minutes.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
		time.Sleep(conditionPollInterval)
	}
}

// settles waits until got returns the wanted text. Unlike eventually, it shows the last value when it gives up.
func settles(t testing.TB, want string, got func() string) {
	t.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for {
		last := got()
		if last == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("\n got %s\nwant %s", last, want)
		}
		time.Sleep(conditionPollInterval)
	}
}

// wantFailure runs gputally and expects it to fail with a message that gives the reason and no database password.
func wantFailure(t *testing.T, reason string, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput()
	said := string(out)
	if err == nil || !strings.Contains(said, reason) || hasAny(said, pgtest.Password, chtest.Password) {
		t.Errorf("%s: %v, %s; want %s", args[0], err, said, reason)
	}
}
