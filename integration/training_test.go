//go:build integration

package integration

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// These tests time real PyTorch, so none is parallel.

func python(t *testing.T, name string) string {
	path := filepath.Join(os.Getenv("GPUTALLY_TEST_PYTHON"), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatal("GPUTALLY_TEST_PYTHON must be the bin folder of a Python with PyTorch:", err)
	}
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	t.Setenv("OMP_NUM_THREADS", "1")
	return path
}

// torchrun returns the command for some ranks, given the script's flags.
func torchrun(t *testing.T, ranks int, script string) []string {
	return slices.Concat([]string{python(t, "torchrun"), "--nproc-per-node", fmt.Sprint(ranks), "--master-addr", "127.0.0.1", "--master-port", freePort(t)},
		[]string{"testdata/train.py"}, strings.Fields(script))
}

// transcript is what a program has said so far.
type transcript struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.String()
}

// training is a command under `gputally run`.
type training struct {
	*exec.Cmd
	t    *testing.T
	out  string
	said transcript
}

func startTraining(t *testing.T, flags string, command ...string) *training {
	r := &training{t: t, out: t.TempDir()}
	r.Cmd = exec.CommandContext(t.Context(), binary, slices.Concat([]string{"run", "--out", r.out}, strings.Fields(flags), []string{"--"}, command)...)
	r.Stdout, r.Stderr, r.WaitDelay = &r.said, &r.said, time.Minute
	r.Cancel = func() error { return r.Process.Signal(syscall.SIGTERM) } // which torchrun passes on
	check(t, r.Start())
	t.Cleanup(func() {
		if _ = r.Wait(); t.Failed() {
			t.Logf("it said:\n%s", &r.said)
		}
	})
	return r
}

func (r *training) ends(status string) {
	r.t.Helper()
	if _ = r.Wait(); r.ProcessState.String() != status {
		r.t.Fatal(r.ProcessState, "but want", status)
	}
}

func (r *training) says(text string) {
	r.t.Helper()
	eventually(r.t, text, func() bool { return strings.Contains(r.said.String(), text) })
}

// wantVerdict takes the verdict with its culprits and phase.
func wantVerdict(t *testing.T, want string, args ...string) (r diagnose.Report) {
	t.Helper()
	text := output(t, "", binary, append([]string{"diagnose", "--format", "json"}, args...)...)
	if check(t, json.Unmarshal([]byte(text), &r)); fmt.Sprint(r.Verdict, " ", r.Culprits, " ", shown(r.Phase)) != want {
		t.Fatalf("want %s:\n%s", want, text)
	}
	return r
}

// The run also has checkpoints, an evaluation that is longer than the limit for hangs, and a server that goes away.
func TestAHealthyRunLearnsTheSameWithTheHook(t *testing.T) {
	dir := t.TempDir()
	script := fmt.Sprintf("--steps 80 --fault pauses --checkpoint %s/model --losses %[1]s/", dir)
	plain := torchrun(t, 4, script+"plain")
	output(t, "", plain[0], plain[1:]...)

	args := []string{"--no-agent", "--listen", "127.0.0.1:" + freePort(t), "--config", writeFile(t, dir, "gputally.yaml", "{data: data, training: {hang: 3s}}")}
	first, url := serve(t, args...)
	r := startTraining(t, "--hang 3s --name healthy --server "+url, torchrun(t, 4, script+"hooked")...)
	waitForAnswer(t, url+"/metrics", `gputally_compute_backward_time_ms{rank="3",run="healthy"} 6`)
	kill(t, first)
	r.says("steps do not reach the server")
	serve(t, args...)
	r.ends("exit status 0")
	for rank := range 4 {
		want, errWant := os.ReadFile(fmt.Sprint(dir, "/plain.", rank))
		got, errGot := os.ReadFile(fmt.Sprint(dir, "/hooked.", rank))
		if check(t, errors.Join(errWant, errGot)); !bytes.Equal(got, want) || bytes.Count(got, []byte("0x")) != 80 {
			t.Errorf("rank %d:\n got %s\nwant %s", rank, got, want)
		}
	}
	if said := r.said.String(); strings.Count(said, "gputally: ") != 1 || !strings.Contains(said, "No rank holds the run up") {
		t.Error("there is to be one warning, and the verdict")
	}
	local, remote := wantVerdict(t, "none [] null", r.out, "--hang", "3s"), wantVerdict(t, "none [] null", "healthy", "--server", url)
	if g := local.Goodput; local.Steps != 80 || remote.Steps < 70 || number(t, g.Evaluation) < 20 || g.Checkpoint == "0" || g.Hung != "0" {
		t.Errorf("%d and %d steps: %+v", local.Steps, remote.Steps, g)
	}
	wantRows(t, url, "SELECT count(*), max(allreduce_bytes)::INT FROM training_steps WHERE kind = 'step'", "[[320,2564]]")
}

func TestASlowedRank(t *testing.T) {
	for style, ranks := range map[string]int{"ddp": 4, "accumulate": 2, "plain": 2, "fsdp": 2, "fsdp1": 2, "compile": 2, "compile-ddp": 2} {
		t.Run(style, func(t *testing.T) {
			r := startTraining(t, "--rate 3600", torchrun(t, ranks, "--fault slow --steps 20 --style "+style)...)
			r.ends("exit status 0")
			culprit := min(2, ranks-1)
			if report := wantVerdict(t, fmt.Sprintf("rank [%d] backward", culprit), r.out); report.Steps != 20 || *report.Slowdown < 1.2 || *report.Slowdown > 1.8 {
				t.Error(report.Steps, *report.Slowdown)
			}
			if wantText(t, r.said.String(), fmt.Sprintf("\nRank %d on ", culprit), " USD."); strings.Contains(strings.ToLower(r.said.String()), "warning") {
				t.Error("something warned")
			}
		})
	}
}

func TestASlowDataLoader(t *testing.T) {
	r := startTraining(t, "", torchrun(t, 4, "--fault loader --steps 20")...)
	r.ends("exit status 0")
	wantVerdict(t, "data [] data", r.out)
}

func TestARankThatStops(t *testing.T) {
	_, url := serve(t, "--no-agent", "--data", t.TempDir())
	r := startTraining(t, "--name stuck --server "+url, torchrun(t, 4, "--fault stop")...)
	var report diagnose.Standing
	eventually(t, "the hang", func() bool {
		report = ask[diagnose.Standing](t, url+"/api/v1/runs/stuck")
		return report.Verdict == diagnose.Hang
	})
	since, err := time.Parse(time.RFC3339, *report.Since)
	t.Log("it was called after", time.Since(since))
	if stacks := report.Stacks; err != nil || fmt.Sprint(report.Culprits, report.Waiting, *report.FirstStep) != "[2] [0 1 3] 26" ||
		len(stacks) < 2 || len(stacks) > 3 || !strings.HasSuffix(stacks[0].Frames[len(stacks[0].Frames)-1], "in stuck_here") {
		t.Errorf("%v %+v", err, report)
	}
	r.says("Rank 2, innermost last")
	check(t, r.Process.Signal(syscall.SIGTERM))
	r.ends("exit status 1") // as torchrun does
	wantVerdict(t, "hang [2] other", r.out)
}

func TestARankThatIsKilled(t *testing.T) {
	_, url := serve(t, "--no-agent", "--data", t.TempDir())
	r := startTraining(t, "--server "+url, torchrun(t, 4, "--fault kill")...)
	r.ends("exit status 1")
	wantText(t, wantVerdict(t, "hang [2] null", r.out).Summary, "died")
	if runs := ask[wire.RunList](t, url+"/api/v1/runs").Runs; len(runs) != 1 || fmt.Sprint(runs[0].State, runs[0].Culprits) != "finished[2]" {
		t.Errorf("%+v", runs)
	}
}

func TestWorkIsRedoneAfterARestart(t *testing.T) {
	out, script := t.TempDir(), "--checkpoint "+t.TempDir()+"/model --steps 30 --fault "
	startTraining(t, "--name again --out "+out, torchrun(t, 2, script+"kill")...).ends("exit status 1")
	startTraining(t, "--name again --out "+out, torchrun(t, 2, script+"none")...).ends("exit status 0")
	// Up to five steps of about 0.1 s followed the checkpoint.
	r := wantVerdict(t, "none [] null", out)
	if redone := number(t, r.Goodput.Redone); r.Attempts != 2 || r.Others[0].Verdict != diagnose.Hang || redone == 0 || redone > number(t, r.Goodput.Productive)/5 {
		t.Errorf("%+v %+v", r, r.Goodput)
	}
}

// One run, without the hook, leaves profiler traces of a slow rank. Another leaves dumps of a hang.
func TestPyTorchsOwnFiles(t *testing.T) {
	traces, dumps := t.TempDir(), t.TempDir()
	t.Setenv("TORCH_FR_BUFFER_SIZE", "100")
	for _, script := range []string{"--steps 20 --fault slow --traces " + traces, "--fault stop --dumps " + dumps} {
		command := torchrun(t, 3, script)
		output(t, "", command[0], command[1:]...)
	}
	wantVerdict(t, "rank [2] backward", traces)
	for _, pattern := range []string{"*.json", "*.pickle"} {
		files, _ := filepath.Glob(filepath.Join(dumps, pattern))
		wantVerdict(t, "hang [2] null", files...)
	}
}

func TestTheCommandIsLeftAsItWas(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "sitecustomize.py", "VALUE = 'of the user'\n")
	t.Setenv("PYTHONPATH", dir)
	r := startTraining(t, "", python(t, "python"), "-uc", `import signal, sitecustomize, sys, time, gputally
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
print(sitecustomize.VALUE, "torch" in sys.modules)
time.sleep(100)`)
	r.says("of the user False")
	check(t, r.Process.Signal(syscall.SIGUSR1))
	r.says("signalled")
	check(t, r.Process.Signal(syscall.SIGTERM))
	r.ends("signal: terminated")
}

func TestThePythonPackage(t *testing.T) {
	installed := t.TempDir()
	output(t, "", "make", "-C", "..", "wheel")
	output(t, "", python(t, "python"), "-m", "pip", "install", "--quiet", "--no-index", "--find-links", "../bin", "--target", installed, "gputally")
	t.Setenv("PYTHONPATH", installed)
	output(t, "", python(t, "python"), "-B", "-m", "unittest", "discover", "-s", "../python/tests")
}

func TestCheckpointsOfAProcessPoolAreWritten(t *testing.T) {
	dir := t.TempDir()
	script := writeFile(t, dir, "save.py", `import concurrent.futures, multiprocessing, sys, torch
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(torch.save, {"w": [1.0]}, f"{sys.argv[1]}/{method}.pt")
`)
	startTraining(t, "", python(t, "python"), script, dir).ends("exit status 0")
	if written, _ := filepath.Glob(filepath.Join(dir, "*.pt")); len(written) != 2 {
		t.Error("the checkpoints are", written)
	}
}
