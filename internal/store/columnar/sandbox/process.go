package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/store"
)

var errDied = errors.New("the process that ran the query died")

// process is the server's side of a worker.
type process struct {
	settings
	// scratchPath is the full path of settings.Scratch, which is a folder in scratchRoot.
	scratchRoot, scratchPath string

	command   *exec.Cmd
	requests  *gob.Encoder
	replies   *gob.Decoder
	replyPipe *os.File
	exited    chan struct{}
	idleTimer *time.Timer
}

// startProcess makes a scratch folder and starts a worker in dir.
func startProcess(dir, scratchRoot string, s settings) (*process, error) {
	if err := os.MkdirAll(scratchRoot, 0o700); err != nil {
		return nil, err
	}
	scratchPath, err := os.MkdirTemp(scratchRoot, "gputally-query-")
	if err != nil {
		return nil, err
	}
	s.Scratch = relativeIfInside(dir, scratchPath)
	p := &process{
		settings:    s,
		scratchRoot: scratchRoot,
		scratchPath: scratchPath,
		exited:      make(chan struct{}),
	}
	if err := p.launch(dir); err != nil {
		return nil, errors.Join(err, os.Remove(scratchPath))
	}
	return p, nil
}

// relativeIfInside avoids naming dir, whose path may have characters that DuckDB takes for wildcards.
func relativeIfInside(dir, path string) string {
	relative, err := filepath.Rel(dir, path)
	if err != nil || !filepath.IsLocal(relative) {
		return path
	}
	return relative
}

// ownProgram prefers Linux's link to the running program, which is still right after an upgrade has
// replaced the file.
func ownProgram() (string, error) {
	const link = "/proc/self/exe"
	if _, err := os.Stat(link); err == nil {
		return link, nil
	}
	return os.Executable()
}

func (p *process) launch(dir string) error {
	program, err := ownProgram()
	if err != nil {
		return err
	}
	p.command = &exec.Cmd{
		Path: program,
		Args: []string{"gputally-query"},
		Dir:  dir,
		Env:  []string{workerVariable + "=1", "TZ=UTC"},
	}
	// A worker exits when its input ends, which also happens if the server is killed.
	requestPipe, err := p.command.StdinPipe()
	if err != nil {
		return err
	}
	replyPipe, workerOutput, err := os.Pipe()
	if err != nil {
		return errors.Join(err, requestPipe.Close())
	}
	defer workerOutput.Close()
	p.command.Stdout = workerOutput
	if err := p.command.Start(); err != nil {
		return errors.Join(fmt.Errorf("%s cannot be run", program), replyPipe.Close())
	}
	go func() {
		_ = p.command.Wait() // The next request reports how the worker ended.
		close(p.exited)
	}()

	p.requests = gob.NewEncoder(requestPipe)
	p.replies = gob.NewDecoder(replyPipe)
	p.replyPipe = replyPipe
	_ = p.requests.Encode(p.settings) // If the worker has died, the first request reports it.
	return nil
}

// plan has the worker check a query, and start the transaction that it will run in.
func (p *process) plan(ctx context.Context, query Query) (Plan, error) {
	answer, err := p.ask(ctx, request{SQL: query.SQL})
	if err != nil {
		return Plan{}, err
	}
	return answer.Plan, nil
}

// run defines the views of the query that was planned last, and has the worker run it.
func (p *process) run(ctx context.Context, query Query, plan Plan) (*store.Result, error) {
	views, err := query.Views(ctx, plan, p.Scratch)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err) // The cause may be the time limit.
	}
	answer, err := p.ask(ctx, request{
		SQL:     query.SQL,
		Run:     true,
		Views:   views,
		Parquet: query.Parquet,
	})
	if err != nil {
		return nil, err
	}
	return &answer.Result, nil
}

// memoryCheckPeriod is so short that a worker cannot get far past its limit.
const memoryCheckPeriod = 5 * time.Millisecond

// ask sends a request and waits for the reply. It kills the worker if ctx ends, or if the worker takes too
// much memory.
func (p *process) ask(ctx context.Context, r request) (*reply, error) {
	answer := &reply{}
	answered := make(chan error, 1)
	go func() { answered <- p.exchange(r, answer) }()

	memoryCheck := time.NewTicker(memoryCheckPeriod)
	defer memoryCheck.Stop()
	for {
		select {
		case err := <-answered:
			if err != nil {
				p.kill()
				return nil, fmt.Errorf("%w: %v", errDied, p.command.ProcessState)
			}
			if answer.Refusal != "" {
				return nil, store.QueryError(answer.Refusal)
			}
			return answer, nil
		case <-ctx.Done():
			p.kill()
			return nil, context.Cause(ctx)
		case <-memoryCheck.C:
			if p.residentBytes() > p.Limits.Memory {
				p.kill()
				return nil, p.Limits.OverMemory()
			}
		}
	}
}

func (p *process) exchange(r request, answer *reply) error {
	if err := p.requests.Encode(r); err != nil {
		return err
	}
	return p.replies.Decode(answer)
}

// residentBytes returns the memory that the worker uses, or 0 on a system that has no /proc.
func (p *process) residentBytes() int64 {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(p.command.Process.Pid) + "/statm")
	fields := bytes.Fields(text)
	if len(fields) < 2 {
		return 0
	}
	residentPages, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	return residentPages * int64(os.Getpagesize())
}

func (p *process) isAlive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.command.Process.Kill() // It may have ended by itself.
	<-p.exited
}

// stop kills the worker and cleans up after it.
func (p *process) stop() {
	p.kill()
	_ = p.replyPipe.Close()
	_ = os.RemoveAll(p.scratchPath) // Whatever stays is removed when the store next opens.
}
