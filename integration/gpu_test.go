//go:build integration

package integration

import (
	"encoding/json"
	"errors"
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

// startLoad returns the process that keeps a GPU busy, and that GPU.
func startLoad(t *testing.T) (pid int, uuid string) {
	load := exec.CommandContext(t.Context(), python(t, "python"), "testdata/gpu.py", "load")
	load.Stderr = os.Stderr
	input, errInput := load.StdinPipe()
	said, errOutput := load.StdoutPipe()
	check(t, errors.Join(errInput, errOutput, load.Start()))
	t.Cleanup(func() {
		_ = input.Close()
		_ = load.Wait()
	})
	var facts gpuFacts
	check(t, json.NewDecoder(said).Decode(&facts))
	return load.Process.Pid, facts.UUID
}

func askNvidiaSMI(t *testing.T, uuid, query string) string {
	return strings.TrimSpace(output(t, "", "nvidia-smi", "-i", uuid, query, "--format=csv,noheader,nounits"))
}

func TestOnAGPUTheAgentAgreesWithNvidiaSMI(t *testing.T) {
	onlyWithAGPU(t)
	pid, uuid := startLoad(t)
	reading := func(name string) float64 { return number(t, askNvidiaSMI(t, uuid, "--query-gpu="+name)) }
	eventually(t, "the load", func() bool { return reading("utilization.gpu") > 90 })
	time.Sleep(5 * time.Second) // for the power to level off

	// With nothing on the PATH, the readings can only be NVML's.
	var board activity.Board
	check(t, json.Unmarshal([]byte(output(t, "", "env", "PATH=", binary, "top", "--local", "--format", "json")), &board))
	if listed := strings.Count(output(t, "", "nvidia-smi", "-L"), "(UUID: GPU-"); len(board.GPUs) != listed {
		t.Errorf("the agent has %d GPUs, and nvidia-smi %d", len(board.GPUs), listed)
	}
	i := slices.IndexFunc(board.GPUs, func(gpu activity.LiveGPU) bool { return gpu.UUID == uuid })
	if i < 0 {
		t.Fatal("the agent does not have", uuid)
	}
	gpu := board.GPUs[i]

	const mib = 1 << 20
	wantNear(t, "utilisation", gpu.Utilization, reading("utilization.gpu"), 10)
	wantNear(t, "memory in use", gpu.MemoryUsed, reading("memory.used")*mib, 64*mib)
	wantNear(t, "memory", gpu.MemoryTotal, reading("memory.total")*mib, mib)
	wantNear(t, "temperature", gpu.Temperature, reading("temperature.gpu"), 5)
	watts := reading("power.draw")
	wantNear(t, "power", gpu.Power, watts, 0.2*watts)

	// In a container the driver gives the host's PIDs, whose owners cannot be looked up.
	holder := "unidentified"
	if slices.Contains(strings.Fields(askNvidiaSMI(t, uuid, "--query-compute-apps=pid")), strconv.Itoa(pid)) {
		_, owner := cgroup.Host{Root: "/"}.Identify(pid)
		holder = owner.String()
	}
	if !slices.ContainsFunc(gpu.Holders, func(h activity.Tenant) bool { return h.Name == holder }) {
		t.Errorf("the holders are %+v, and not %s", gpu.Holders, holder)
	}
}

func TestOnAGPUTheHookTimesAKnownDelay(t *testing.T) {
	onlyWithAGPU(t)
	out := t.TempDir()
	var facts gpuFacts
	said := output(t, "", binary, "run", "--out", out, "--", python(t, "python"), "testdata/gpu.py", "train")
	check(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^\{"uuid".*`).FindString(said)), &facts))
	if len(facts.OtherContexts) > 0 {
		t.Error("there are contexts on GPUs that the model is not on:", facts.OtherContexts)
	}

	files, err := filepath.Glob(filepath.Join(out, "*.jsonl"))
	if err != nil || len(files) != 1 {
		t.Fatal(files, err)
	}
	var forward []float64
	var decoder step.Decoder
	for text := range strings.Lines(output(t, "", "cat", files[0])) {
		var l step.Line
		check(t, decoder.Decode([]byte(text), &l))
		// The first step is timed on the host.
		if l.Kind == step.StepDone && l.Step > 0 && l.GPU == facts.UUID {
			forward = append(forward, l.Get(step.ForwardMS))
		}
	}
	if len(forward) != 39 {
		t.Fatalf("%d steps were timed on %s, and not 39", len(forward), facts.UUID)
	}
	slices.Sort(forward)
	wantNear(t, "the forward pass", &forward[len(forward)/2], facts.DelayMS, 0.1*facts.DelayMS)
}
