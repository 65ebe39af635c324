// Command month measures how long a server takes over the full statement for a simulated month of a large cluster,
// beside a bare GROUP BY over the same holds.
//
// fleet.go simulates the month, fill.go stores it, and trial.go times the answers.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/gputally/gputally/internal/api/client"
)

func main() {
	program := flag.String("gputally", "bin/gputally", "the binary to measure")
	nodes := flag.Int("nodes", 2048, "the number of nodes, each with eight GPUs")
	jobs := flag.Int("jobs", 1_000_000, "the number of jobs in the month")
	keep := flag.String("keep", "", "a `folder` to keep the data in; data that is already there is used again")
	flag.Parse()
	if err := run(context.Background(), *program, *keep, *nodes, *jobs); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, program, dir string, nodes, jobs int) error {
	if dir == "" {
		temporary, err := os.MkdirTemp("", "month")
		if err != nil {
			return err
		}
		defer os.RemoveAll(temporary)
		dir = temporary
	}
	if _, err := os.Stat(filepath.Join(dir, peerFile)); err != nil {
		if err := fill(ctx, dir, nodes, jobs); err != nil {
			return err
		}
	}
	return serveAndMeasure(ctx, program, dir)
}

// serveAndMeasure runs a server on a filled data directory for the length of one trial.
func serveAndMeasure(ctx context.Context, program, dir string) (err error) {
	started := time.Now()
	server := exec.CommandContext(ctx, program,
		"serve", "--no-agent", "--tz", "UTC", "--listen", "127.0.0.1:0", "--data", dir)
	serverLog, err := server.StderrPipe()
	if err != nil {
		return err
	}
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Process.Signal(syscall.SIGTERM), server.Wait()) }()

	api, err := connect(serverLog)
	if err != nil {
		return err
	}
	peer, err := openPeer(dir)
	if err != nil {
		return err
	}
	defer peer.Close()
	t := &trial{
		api:       api,
		peer:      peer,
		serverPID: server.Process.Pid,
	}
	return t.measure(ctx, started)
}

// connect returns a client of the server whose URL is in the first line of its log.
// If there is no URL, the line says why the server did not start.
func connect(serverLog io.Reader) (*client.Client, error) {
	line, _ := bufio.NewReader(serverLog).ReadString('\n')
	url := regexp.MustCompile(`http://\S+`).FindString(line)
	if url == "" {
		return nil, errors.New(line)
	}
	return client.New(url, "")
}
