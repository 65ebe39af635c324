//go:build integration

package integration

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source/cgroup"
)

var hasGPU = flag.Bool("gpu", false, "run the tests that need an NVIDIA GPU, and a PyTorch that was built for it")

func onlyWithAGPU(t *testing.T) {
	if !*hasGPU {
		t.Skip("run by `make test-gpu`")
	}
}

// gpuFacts is what testdata/gpu.py prints.
type gpuFacts struct {
	UUID          string  `json:"uuid"`
	DelayMS       float64 `json:"delay_ms"`
	OtherContexts []int   `json:"other_contexts"`
}

// wantNear logs a reading, and fails the test if it is unknown or further than allowed from what is wanted.
func wantNear(t *testing.T, what string, got *float64, want, allowed float64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s is unknown, and should be %g", what, want)
		return
	}
	t.Logf("%s: %g, against %g", what, *got, want)
	if math.Abs(*got-want) > allowed {
		t.Errorf("%s is off by more than %g", what, allowed)
	}
}

// startLoad keeps a GPU busy until the test ends. It returns the process that does so, and that GPU.
func startLoad(t *testing.T) (pid int, uuid string) {
	load := exec.CommandContext(t.Context(), python(t, "python"), "testdata/gpu.py", "load")
	load.Stderr = os.Stderr
	stdin, err := load.StdinPipe()
	check(t, err)
	stdout, err := load.StdoutPipe()
	check(t, err)
	check(t, load.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = load.Wait()
	})
	var facts gpuFacts
	check(t, json.NewDecoder(stdout).Decode(&facts))
	return load.Process.Pid, facts.UUID
}

func askNvidiaSMI(t *testing.T, uuid, query string) string {
	return strings.TrimSpace(output(t, "", "nvidia-smi", "-i", uuid, query, "--format=csv,noheader,nounits"))
}

func TestOnAGPUTheAgentAgreesWithNvidiaSMI(t *testing.T) {
	onlyWithAGPU(t)
	const (
		mib = 1 << 20
		// warmUp is part of the scenario. The agent and nvidia-smi read at different moments, so they agree only once
		// the power has levelled off, and the driver gives no sign of that.
		warmUp = 5 * time.Second
	)
	pid, uuid := startLoad(t)
	reading := func(name string) float64 { return number(t, askNvidiaSMI(t, uuid, "--query-gpu="+name)) }
	eventually(t, "the load", func() bool { return reading("utilization.gpu") > 90 })
	time.Sleep(warmUp)

	// With an empty PATH the agent cannot run nvidia-smi, so its readings can only be NVML's.
	top := output(t, "", "env", "PATH=", binary, "top", "--local", "--format", "json")
	var board activity.Board
	check(t, json.Unmarshal([]byte(top), &board))
	listed := strings.Count(output(t, "", "nvidia-smi", "-L"), "(UUID: GPU-")
	if len(board.GPUs) != listed {
		t.Errorf("the agent has %d GPUs, and nvidia-smi %d", len(board.GPUs), listed)
	}
	i := slices.IndexFunc(board.GPUs, func(gpu activity.LiveGPU) bool { return gpu.UUID == uuid })
	if i < 0 {
		t.Fatal("the agent does not have", uuid)
	}
	gpu := board.GPUs[i]

	wantNear(t, "utilisation", gpu.Utilization, reading("utilization.gpu"), 10)
	wantNear(t, "memory in use", gpu.MemoryUsed, reading("memory.used")*mib, 64*mib)
	wantNear(t, "memory", gpu.MemoryTotal, reading("memory.total")*mib, mib)
	wantNear(t, "temperature", gpu.Temperature, reading("temperature.gpu"), 5)
	watts := reading("power.draw")
	wantNear(t, "power", gpu.Power, watts, 0.2*watts)

	holder := expectedGPUHolder(t, uuid, pid)
	if !slices.ContainsFunc(gpu.Holders, func(h activity.Tenant) bool { return h.Name == holder }) {
		t.Errorf("the holders are %+v, and not %s", gpu.Holders, holder)
	}
}

// expectedGPUHolder returns the name that the agent should give to a process on a GPU.
func expectedGPUHolder(t *testing.T, uuid string, pid int) string {
	driverPIDs := strings.Fields(askNvidiaSMI(t, uuid, "--query-compute-apps=pid"))
	if !slices.Contains(driverPIDs, strconv.Itoa(pid)) {
		// In a container the driver gives the host's PIDs, whose owners cannot be looked up.
		return "unidentified"
	}
	_, owner := cgroup.Host{Root: "/"}.Identify(pid)
	return owner.String()
}

func TestOnAGPUTheHookTimesAKnownDelay(t *testing.T) {
	onlyWithAGPU(t)
	out := t.TempDir()
	said := output(t, "", binary, "run", "--out", out, "--", python(t, "python"), "testdata/gpu.py", "train")
	factsLine := regexp.MustCompile(`(?m)^\{"uuid".*`).FindString(said)
	var facts gpuFacts
	check(t, json.Unmarshal([]byte(factsLine), &facts))
	if len(facts.OtherContexts) > 0 {
		t.Error("there are contexts on GPUs that the model is not on:", facts.OtherContexts)
	}

	forwardMS := forwardTimesOnGPU(t, out, facts.UUID)
	if len(forwardMS) != 39 {
		t.Fatalf("%d steps were timed on %s, and not 39", len(forwardMS), facts.UUID)
	}
	slices.Sort(forwardMS)
	median := forwardMS[len(forwardMS)/2]
	wantNear(t, "the forward pass", &median, facts.DelayMS, 0.1*facts.DelayMS)
}

// forwardTimesOnGPU reads the file of a run of one rank, and returns the milliseconds of each forward pass on a GPU.
// It leaves out the first step, which the hook times on the host.
func forwardTimesOnGPU(t *testing.T, folder, uuid string) []float64 {
	files, err := filepath.Glob(filepath.Join(folder, "*.jsonl"))
	check(t, err)
	if len(files) != 1 {
		t.Fatal("want one file of steps, but there are", files)
	}
	content, err := os.ReadFile(files[0])
	check(t, err)

	var forwardMS []float64
	var decoder step.Decoder
	for text := range strings.Lines(string(content)) {
		var line step.Line
		check(t, decoder.Decode([]byte(text), &line))
		if line.Kind == step.StepDone && line.Step > 0 && line.GPU == uuid {
			forwardMS = append(forwardMS, line.Get(step.ForwardMS))
		}
	}
	return forwardMS
}
