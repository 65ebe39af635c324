package kineto

import (
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source/document"
)

// trace is the events of a file, sorted by what they show.
type trace struct {
	envelope
	profile step.Profile
	// steps are the ProfilerSteps, by number.
	steps map[int64]span

	// These ran on the GPU.
	computeKernels, ncclKernels []span
	// These ran on the CPU. Its work is PyTorch's operators and the backward pass.
	cpuWork, glooCalls                  []span
	dataCalls, backward, optimizerCalls []span

	collectives []collective
}

// collective is one call of NCCL or gloo.
type collective struct {
	start int64
	kind  step.Collective
	bytes float64
}

func newTrace() *trace {
	return &trace{
		profile: step.Profile{Steps: map[string]int64{}, Collectives: map[string]int{}},
		steps:   map[int64]span{},
	}
}

func (t *trace) addEvent(item document.Item) error {
	var e event
	if err := item.Decode(&e); err != nil {
		return err
	}
	if e.Ph != completeEvent || e.Dur < 0 {
		return nil
	}

	s := span{from: int64(e.Ts), to: int64(e.Ts + e.Dur)}
	switch strings.ToLower(string(e.Cat)) {
	case "kernel":
		t.addKernel(&e, s)
	case "gpu_user_annotation":
		// It repeats an event of the CPU, such as a ProfilerStep, on the GPU's timeline.
	default:
		t.addCPUEvent(string(e.Name), s)
	}
	return nil
}

const stepPrefix = "ProfilerStep#"

func (t *trace) addCPUEvent(name string, s span) {
	switch {
	case strings.HasPrefix(name, stepPrefix):
		if number, err := strconv.ParseUint(strings.TrimPrefix(name, stepPrefix), 10, 50); err == nil {
			t.steps[int64(number)] = s
			t.profile.Steps[name] = s.length()
		}
	case strings.HasPrefix(name, "gloo:"):
		t.glooCalls = append(t.glooCalls, s)
		t.collectives = append(t.collectives, collective{start: s.from, kind: collectiveIn(name)})
	case strings.HasPrefix(name, "enumerate(DataLoader)"):
		t.dataCalls = append(t.dataCalls, s)
	case strings.HasPrefix(name, "Optimizer.step"):
		t.optimizerCalls = append(t.optimizerCalls, s)
	case strings.HasPrefix(name, "autograd::engine::evaluate_function"):
		t.backward = append(t.backward, s)
		t.cpuWork = append(t.cpuWork, s)
	case strings.HasPrefix(name, "aten::"):
		t.cpuWork = append(t.cpuWork, s)
	}
}

func (t *trace) addKernel(e *event, s span) {
	t.profile.Kernels++
	name := string(e.Name)
	// RCCL is AMD's port of NCCL.
	if !strings.HasPrefix(name, "nccl") && !strings.HasPrefix(name, "rccl") {
		t.computeKernels = append(t.computeKernels, s)
		return
	}

	t.profile.NCCLKernels++
	t.ncclKernels = append(t.ncclKernels, s)
	if e.Args.Collective != "" {
		name = string(e.Args.Collective)
		t.profile.Collectives[name]++
	}
	t.collectives = append(t.collectives, collective{start: s.from, kind: collectiveIn(name), bytes: e.bufferBytes()})
}

// summarise completes the profile, once all events were added.
func (t *trace) summarise() *step.Profile {
	p := &t.profile
	p.Rank = t.DistributedInfo.Rank
	p.World = t.DistributedInfo.World
	if len(t.DeviceProperties) > 0 {
		p.GPU = t.DeviceProperties[0].Name
	}
	p.Busy = union(t.computeKernels, t.ncclKernels).lengthWithin(allTime)
	p.Compute = union(t.computeKernels).lengthWithin(allTime)
	p.NCCL = union(t.ncclKernels).lengthWithin(allTime)
	p.Exposed = p.Busy - p.Compute
	return p
}
