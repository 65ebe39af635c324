//go:build integration

package integration

// These tests time real PyTorch, so none is parallel.

import (
	"bytes"
	"encoding/json"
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

// python returns the path of a program of the Python that has PyTorch. It also sets the environment so that ranks
// talk over the loopback interface and use one thread each.
func python(t *testing.T, name string) string {
	path := filepath.Join(os.Getenv("GPUTALLY_TEST_PYTHON"), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatal("GPUTALLY_TEST_PYTHON must be the bin folder of a Python with PyTorch:", err)
	}
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	t.Setenv("OMP_NUM_THREADS", "1")
	return path
}

// torchrunLauncher returns the start of a command that runs a script as some ranks on this machine.
func torchrunLauncher(t *testing.T, ranks int) []string {
	return []string{
		python(t, "torchrun"),
		"--nproc-per-node", fmt.Sprint(ranks),
		"--master-addr", "127.0.0.1",
		"--master-port", freePort(t),
	}
}

// torchrun returns the command that runs testdata/train.py as some ranks.
func torchrun(t *testing.T, ranks int, scriptFlags string) []string {
	return slices.Concat(torchrunLauncher(t, ranks), []string{"testdata/train.py"}, strings.Fields(scriptFlags))
}

// trainWithoutHook runs a command to its end, and not under `gputally run`.
func trainWithoutHook(t *testing.T, command []string) {
	t.Helper()
	output(t, "", command[0], command[1:]...)
}

// transcript collects what a program prints. It may be read while the program runs.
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
	t *testing.T
	// out is the folder to which the hook writes the run's steps.
	out string
	// said has both standard output and standard error.
	said transcript
}

// startTraining starts a command under `gputally run` with some flags. If the test fails, its output is logged.
func startTraining(t *testing.T, flags string, command ...string) *training {
	run := &training{t: t, out: t.TempDir()}
	args := slices.Concat([]string{"run", "--out", run.out}, strings.Fields(flags), []string{"--"}, command)
	run.Cmd = exec.CommandContext(t.Context(), binary, args...)
	run.Stdout = &run.said
	run.Stderr = &run.said
	// torchrun passes SIGTERM on to its ranks, which the default SIGKILL would leave running.
	run.Cancel = func() error { return run.Process.Signal(syscall.SIGTERM) }
	run.WaitDelay = time.Minute
	check(t, run.Start())
	t.Cleanup(func() {
		_ = run.Wait() // The test may have waited already.
		if t.Failed() {
			t.Logf("it said:\n%s", &run.said)
		}
	})
	return run
}

// ends waits for the command to end with a status, such as "exit status 0" or "signal: terminated".
func (r *training) ends(status string) {
	r.t.Helper()
	_ = r.Wait() // The error only repeats the status.
	if r.ProcessState.String() != status {
		r.t.Fatal(r.ProcessState, "but want", status)
	}
}

// says waits until the command has printed some text.
func (r *training) says(text string) {
	r.t.Helper()
	eventually(r.t, text, func() bool { return strings.Contains(r.said.String(), text) })
}

// spellVerdict gives a finding's verdict, culprits and phase, such as "rank [2] backward" or "none [] null".
func spellVerdict(finding diagnose.RunFinding) string {
	return fmt.Sprintf("%s %v %s", finding.Verdict, finding.Culprits, shown(finding.Phase))
}

// wantVerdict runs `gputally diagnose`, and compares the result as spellVerdict gives it.
func wantVerdict(t *testing.T, want string, args ...string) diagnose.Report {
	t.Helper()
	text := output(t, "", binary, append([]string{"diagnose", "--format", "json"}, args...)...)
	var report diagnose.Report
	check(t, json.Unmarshal([]byte(text), &report))
	if spellVerdict(report.RunFinding) != want {
		t.Fatalf("want %s:\n%s", want, text)
	}
	return report
}

// The run also has checkpoints, an evaluation that is longer than the limit for hangs, and a server that goes away.
func TestAHealthyRunLearnsTheSameWithTheHook(t *testing.T) {
	const (
		ranks = 4
		steps = 80
	)
	dir := t.TempDir()
	plainLosses := dir + "/plain"
	hookedLosses := dir + "/hooked"
	commandFor := func(losses string) []string {
		flags := fmt.Sprintf("--steps %d --fault pauses --checkpoint %s/model --losses %s", steps, dir, losses)
		return torchrun(t, ranks, flags)
	}
	trainWithoutHook(t, commandFor(plainLosses))

	config := writeFile(t, dir, "gputally.yaml", "{data: data, training: {hang: 3s}}")
	serverArgs := []string{"--no-agent", "--listen", "127.0.0.1:" + freePort(t), "--config", config}
	firstServer, url := serve(t, serverArgs...)
	run := startTraining(t, "--hang 3s --name healthy --server "+url, commandFor(hookedLosses)...)
	waitForAnswer(t, url+"/metrics", `gputally_compute_backward_time_ms{rank="3",run="healthy"} 6`)
	kill(t, firstServer)
	run.says("steps do not reach the server")
	serve(t, serverArgs...)
	run.ends("exit status 0")

	// Each rank has written the loss of each step as a hexadecimal float, so they are compared to the last bit.
	for rank := range ranks {
		want, err := os.ReadFile(fmt.Sprintf("%s.%d", plainLosses, rank))
		check(t, err)
		got, err := os.ReadFile(fmt.Sprintf("%s.%d", hookedLosses, rank))
		check(t, err)
		if !bytes.Equal(got, want) || bytes.Count(got, []byte("0x")) != steps {
			t.Errorf("rank %d:\n got %s\nwant %s", rank, got, want)
		}
	}
	said := run.said.String()
	if strings.Count(said, "gputally: ") != 1 || !strings.Contains(said, "No rank holds the run up") {
		t.Error("want one warning, about the server, and the verdict")
	}

	fromFiles := wantVerdict(t, "none [] null", run.out, "--hang", "3s")
	fromServer := wantVerdict(t, "none [] null", "healthy", "--server", url)
	if fromFiles.Steps != steps || fromServer.Steps < 70 {
		t.Errorf("the files have %d steps, and the server has %d", fromFiles.Steps, fromServer.Steps)
	}
	goodput := fromFiles.Goodput
	if number(t, goodput.Evaluation) < 20 || goodput.Checkpoint == "0" || goodput.Hung != "0" {
		t.Errorf("want a long evaluation, checkpoints and no hang: %+v", goodput)
	}
	const storedSteps = "SELECT count(*), max(allreduce_bytes)::INT FROM training_steps WHERE kind = 'step'"
	wantRows(t, url, storedSteps, "[[320,2564]]")
}

func TestASlowedRank(t *testing.T) {
	for _, c := range []struct {
		style   string
		ranks   int
		culprit int
	}{
		{style: "ddp", ranks: 4, culprit: 2},
		{style: "accumulate", ranks: 2, culprit: 1},
		{style: "plain", ranks: 2, culprit: 1},
		{style: "fsdp", ranks: 2, culprit: 1},
		{style: "fsdp1", ranks: 2, culprit: 1},
		{style: "compile", ranks: 2, culprit: 1},
		{style: "compile-ddp", ranks: 2, culprit: 1},
	} {
		t.Run(c.style, func(t *testing.T) {
			run := startTraining(t, "--rate 3600", torchrun(t, c.ranks, "--fault slow --steps 20 --style "+c.style)...)
			run.ends("exit status 0")

			report := wantVerdict(t, fmt.Sprintf("rank [%d] backward", c.culprit), run.out)
			if report.Steps != 20 {
				t.Errorf("there are %d steps, want 20", report.Steps)
			}
			if *report.Slowdown < 1.2 || *report.Slowdown > 1.8 {
				t.Errorf("the slowdown is %g, want 1.2 to 1.8", *report.Slowdown)
			}
			said := run.said.String()
			wantText(t, said, fmt.Sprintf("\nRank %d on ", c.culprit), " USD.")
			if strings.Contains(strings.ToLower(said), "warning") {
				t.Error("something warned")
			}
		})
	}
}

func TestASlowDataLoader(t *testing.T) {
	run := startTraining(t, "", torchrun(t, 4, "--fault loader --steps 20")...)
	run.ends("exit status 0")
	wantVerdict(t, "data [] data", run.out)
}

func TestARankThatStops(t *testing.T) {
	_, url := serve(t, "--no-agent", "--data", t.TempDir())
	run := startTraining(t, "--name stuck --server "+url, torchrun(t, 4, "--fault stop")...)
	var report diagnose.Standing
	eventually(t, "the hang", func() bool {
		report = ask[diagnose.Standing](t, url+"/api/v1/runs/stuck")
		return report.Verdict == diagnose.Hang
	})
	since, err := time.Parse(time.RFC3339, *report.Since)
	check(t, err)
	t.Log("the hang was reported after", time.Since(since))

	if fmt.Sprint(report.Culprits, report.Waiting, *report.FirstStep) != "[2] [0 1 3] 26" {
		t.Errorf("want ranks 0, 1 and 3 to wait for rank 2 in step 26: %+v", report)
	}
	if len(report.Stacks) < 2 || len(report.Stacks) > 3 {
		t.Fatalf("want two or three different stacks: %+v", report)
	}
	culpritFrames := report.Stacks[0].Frames
	if !strings.HasSuffix(culpritFrames[len(culpritFrames)-1], "in stuck_here") {
		t.Errorf("want the first stack to end in stuck_here: %+v", report)
	}

	run.says("Rank 2, innermost last")
	check(t, run.Process.Signal(syscall.SIGTERM))
	run.ends("exit status 1") // That is torchrun's status after SIGTERM.
	wantVerdict(t, "hang [2] other", run.out)
}

func TestARankThatIsKilled(t *testing.T) {
	_, url := serve(t, "--no-agent", "--data", t.TempDir())
	run := startTraining(t, "--server "+url, torchrun(t, 4, "--fault kill")...)
	run.ends("exit status 1")
	report := wantVerdict(t, "hang [2] null", run.out)
	wantText(t, report.Summary, "died")

	runs := ask[wire.RunList](t, url+"/api/v1/runs").Runs
	if len(runs) != 1 || runs[0].State != "finished" || fmt.Sprint(runs[0].Culprits) != "[2]" {
		t.Errorf("want one finished run whose culprit is rank 2: %+v", runs)
	}
}

func TestWorkIsRedoneAfterARestart(t *testing.T) {
	out := t.TempDir()
	checkpoint := t.TempDir() + "/model"
	attempt := func(fault string) *training {
		command := torchrun(t, 2, "--checkpoint "+checkpoint+" --steps 30 --fault "+fault)
		return startTraining(t, "--name again --out "+out, command...)
	}
	attempt("kill").ends("exit status 1")
	attempt("none").ends("exit status 0")

	report := wantVerdict(t, "none [] null", out)
	if report.Attempts != 2 || report.Others[0].Verdict != diagnose.Hang {
		t.Errorf("want two attempts, of which the first hung: %+v", report)
	}
	// Up to five of the 30 steps, of about 0.1 s each, followed the last checkpoint.
	redone := number(t, report.Goodput.Redone)
	productive := number(t, report.Goodput.Productive)
	if redone == 0 || redone > productive/5 {
		t.Errorf("want some work to be redone, but at most a fifth: %+v", report.Goodput)
	}
}

// Both runs are without the hook. One leaves profiler traces of a slow rank, and the other flight recorder dumps of
// a hang.
func TestPyTorchsOwnFiles(t *testing.T) {
	traces := t.TempDir()
	dumps := t.TempDir()
	t.Setenv("TORCH_FR_BUFFER_SIZE", "100")
	trainWithoutHook(t, torchrun(t, 3, "--steps 20 --fault slow --traces "+traces))
	trainWithoutHook(t, torchrun(t, 3, "--fault stop --dumps "+dumps))

	wantVerdict(t, "rank [2] backward", traces)
	for _, pattern := range []string{"*.json", "*.pickle"} {
		files, err := filepath.Glob(filepath.Join(dumps, pattern))
		check(t, err)
		wantVerdict(t, "hang [2] null", files...)
	}
}

// Under `gputally run` a program still gets its own sitecustomize and its signals, and torch is not imported for it.
func TestTheCommandIsLeftAsItWas(t *testing.T) {
	const program = `import signal, sitecustomize, sys, time, gputally
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
print(sitecustomize.VALUE, "torch" in sys.modules)
time.sleep(100)  # The test ends the program long before this does.`
	dir := t.TempDir()
	writeFile(t, dir, "sitecustomize.py", "VALUE = 'of the user'\n")
	t.Setenv("PYTHONPATH", dir)

	run := startTraining(t, "", python(t, "python"), "-uc", program)
	run.says("of the user False")
	check(t, run.Process.Signal(syscall.SIGUSR1))
	run.says("signalled")
	check(t, run.Process.Signal(syscall.SIGTERM))
	run.ends("signal: terminated")
}

// The package's own tests run against the wheel, as a user would install it.
func TestThePythonPackage(t *testing.T) {
	installed := t.TempDir()
	output(t, "", "make", "-C", "..", "wheel")
	output(t, "", python(t, "python"), "-m", "pip", "install",
		"--quiet", "--no-index", "--find-links", "../bin", "--target", installed, "gputally")
	t.Setenv("PYTHONPATH", installed)
	output(t, "", python(t, "python"), "-B", "-m", "unittest", "discover", "-s", "../python/tests")
}

func TestCheckpointsOfAProcessPoolAreWritten(t *testing.T) {
	const program = `import concurrent.futures, multiprocessing, sys, torch
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(torch.save, {"w": [1.0]}, f"{sys.argv[1]}/{method}.pt")
`
	dir := t.TempDir()
	script := writeFile(t, dir, "save.py", program)
	startTraining(t, "", python(t, "python"), script, dir).ends("exit status 0")
	written, err := filepath.Glob(filepath.Join(dir, "*.pt"))
	check(t, err)
	if len(written) != 2 {
		t.Error("want two checkpoints, but there are", written)
	}
}
