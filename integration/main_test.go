//go:build integration

// Package integration tests the built binary beside real parts: a browser, Slurm
// with its database, a Kubernetes API server, Prometheus, VictoriaMetrics and
// InfluxDB. .ci/run installs them.
package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

var binary string

func TestMain(m *testing.M) {
	var err error
	if binary, err = filepath.Abs("../bin/gputally"); err == nil {
		_, err = os.Stat(binary)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "run these with `make integration`:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a program to its end and returns its standard output.
func output(t testing.TB, stdin, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdin, command.Stderr, command.WaitDelay = strings.NewReader(stdin), &stderr, 5*time.Second
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s\n%s", program, args, err, out, &stderr)
	}
	return string(out)
}

func statement(t testing.TB, args ...string) ledger.Statement {
	t.Helper()
	var s ledger.Statement
	check(t, json.Unmarshal([]byte(output(t, "", binary, append([]string{"statement", "--tz", "UTC", "--format", "json"}, args...)...)), &s))
	return s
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

// stop ends a program in good order.
func stop(t testing.TB, program *exec.Cmd) {
	t.Helper()
	check(t, program.Process.Signal(syscall.SIGTERM))
	check(t, program.Wait())
}

// serve starts a server on a free port, and returns its process and its URL.
func serve(t testing.TB, args ...string) (*exec.Cmd, string) {
	t.Helper()
	return serveWith(t, binary, args...)
}

func serveWith(t testing.TB, binary string, args ...string) (*exec.Cmd, string) {
	t.Helper()
	log, logWriter, err := os.Pipe()
	check(t, err)
	server := start(t, logWriter, binary, append([]string{"serve", "--tz", "UTC", "--listen", "127.0.0.1:0"}, args...)...)
	check(t, logWriter.Close())
	var first string
	for lines := bufio.NewScanner(log); !strings.Contains(first, " is serving ") && lines.Scan(); {
		first += lines.Text() + "\n"
	}
	go func() {
		defer log.Close()
		_, _ = io.Copy(io.Discard, log)
	}()
	url := regexp.MustCompile(`serving (http://\S+)`).FindStringSubmatch(first)
	if url == nil {
		t.Fatalf("the server said: %s", first)
	}
	return server, url[1]
}

func writeFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}
