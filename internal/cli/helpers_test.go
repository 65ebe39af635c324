package cli_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/cli"
)

// run runs the command in this process, in UTC, and returns its standard output.
func run(t *testing.T, wantStatus int, args ...string) []byte {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := cli.Run(t.Context(), append(args, "--tz", "UTC"), nil, &stdout, &stderr); status != wantStatus {
		t.Fatalf("gputally %v: status %d, want %d\n%s", args, status, wantStatus, &stderr)
	}
	return stdout.Bytes()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decode[T any](t *testing.T, data []byte) T {
	t.Helper()
	var value T
	must(t, json.Unmarshal(data, &value))
	return value
}

func statement(t *testing.T, args ...string) ledger.Statement {
	t.Helper()
	return decode[ledger.Statement](t, run(t, 0, append([]string{"statement", "--format", "json"}, args...)...))
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// writeFiles writes each text to a file of its own, and returns the paths.
func writeFiles(t *testing.T, contents ...string) []string {
	t.Helper()
	var paths []string
	for _, content := range contents {
		paths = append(paths, writeFile(t, content))
	}
	return paths
}
