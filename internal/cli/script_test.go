package cli_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/cli"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
)

var update = flag.Bool("update", false, "rewrite the expected output in the scripts")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"gputally": func() {
		status := cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
		// testscript shows only whether a command failed, not with which status.
		if status != 0 {
			fmt.Fprintln(os.Stderr, "exit status", status)
		}
		os.Exit(status)
	}})
}

// TestScripts runs the command as a process, each script with a server of its own.
func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../../examples")
	must(t, err)
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("TZ", "UTC")
			env.Setenv("EXAMPLES", examples)
			env.Setenv("GPUTALLY_SERVER", apptest.Start(t))
			return nil
		},
		Condition: func(name string) (bool, error) { return name == "samples" && sandbox.Available, nil },
		Cmds:      map[string]func(*testscript.TestScript, bool, []string){"json": checkJSON},
	})
}

// checkJSON is the script command `json PATH=VALUE...`, which checks the last standard output. A path is keys and
// indexes joined by dots, and a list also has a length: `json lines.0.cost=2.00 lines.length=3`.
func checkJSON(ts *testscript.TestScript, _ bool, args []string) {
	var document any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &document))
	for _, arg := range args {
		path, want, _ := strings.Cut(arg, "=")
		value := document
		for step := range strings.SplitSeq(path, ".") {
			next, found := child(value, step)
			if !found {
				ts.Fatalf("%s: there is no %s", path, step)
			}
			value = next
		}
		if value == nil {
			value = "null"
		}
		if got := fmt.Sprint(value); got != want {
			ts.Fatalf("%s = %s, want %s", path, got, want)
		}
	}
}

// child follows one step of a path into decoded JSON.
func child(parent any, step string) (value any, found bool) {
	switch parent := parent.(type) {
	case map[string]any:
		value, found = parent[step]
		return value, found
	case []any:
		if step == "length" {
			return len(parent), true
		}
		index, err := strconv.Atoi(step)
		if err == nil && index < len(parent) {
			return parent[index], true
		}
	}
	return nil, false
}
