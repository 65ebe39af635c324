package serve

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/sim/load"
)

var servingAt = regexp.MustCompile(`is serving (http://\S+)`)

// StartScratch starts this program as a server of its own, with empty stores in a temporary folder under
// parent, for a load test. stop ends it and removes the folder.
func StartScratch(ctx context.Context, parent string, stderr io.Writer) (_ load.Target, stop func(), _ error) {
	program, err := os.Executable()
	if err != nil {
		return load.Target{}, nil, err
	}
	dir, err := os.MkdirTemp(parent, "gputally-bench-")
	if err != nil {
		return load.Target{}, nil, err
	}
	token := rand.Text()
	command := exec.CommandContext(ctx, program, "serve", "--no-agent", "--listen", "127.0.0.1:0", "--data", dir)
	// Our variables name the server and the stores that are in real use, so none is passed on.
	command.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GPUTALLY_") })
	command.Env = append(command.Env, "GPUTALLY_TOKEN="+token)

	log, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return load.Target{}, nil, errors.Join(err, os.Remove(dir))
	}
	stop = func() {
		_ = command.Process.Kill() // Its data is thrown away, so it need not stop cleanly.
		_ = command.Wait()
		_ = os.RemoveAll(dir)
	}

	announced := make(chan string, 1)
	go relayLog(log, stderr, announced)
	address, hasStarted := <-announced
	if !hasStarted {
		stop()
		return load.Target{}, nil, errors.New("the server did not start")
	}
	return load.Target{URL: address, Token: token, Pid: command.Process.Pid}, stop, nil
}

// relayLog passes on a server's log, apart from its address and the verdicts on the simulated runs.
func relayLog(log io.Reader, stderr io.Writer, announced chan<- string) {
	defer close(announced)
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		if match := servingAt.FindStringSubmatch(lines.Text()); match != nil {
			announced <- match[1]
		} else if !strings.Contains(lines.Text(), " verdict=") {
			fmt.Fprintln(stderr, "server:", lines.Text())
		}
	}
}
