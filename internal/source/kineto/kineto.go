// Package kineto reads the traces of PyTorch's profiler, one for each rank.
package kineto

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
)

// Kind is that of such a file.
const Kind = "pytorch-profiler"

var ownKey = regexp.MustCompile(`"(traceEvents|distributedInfo|deviceProperties)"\s*:`)

// Older releases of PyTorch write only the list of events.
var (
	bareList = regexp.MustCompile(`^\s*\[\s*\{[^\[]*"ph"\s*:`)
	ownEvent = regexp.MustCompile(`"name"\s*:\s*"(ProfilerStep#|aten::)|"CPU functions"`)
)

// Is reports whether the head of a file is such a trace.
func Is(head []byte) bool {
	head = head[:min(len(head), 64<<10)]
	return ownKey.Match(head) || bareList.Match(head) && ownEvent.Match(head)
}

// micros are microseconds in a file and nanoseconds here. A float would lose the last digits.
type micros int64

func (m *micros) UnmarshalJSON(text []byte) error {
	text = bytes.Trim(text, `"`)
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	n, err := strconv.ParseInt(string(whole)+(string(fraction) + "000")[:3], 10, 63)
	if value, notFloat := strconv.ParseFloat(string(text), 64); (err != nil || bytes.ContainsAny(text, "eE")) && notFloat == nil && math.Abs(value) < 4e15 {
		n, err = int64(value*1000), nil
	}
	if *m = micros(n); err != nil && string(text) != "null" {
		return errors.New("a time is not a number of microseconds")
	}
	return nil
}

type event struct {
	Ph, Cat, Name document.Scalar
	Ts, Dur       micros
	Args          struct {
		Collective document.Scalar `json:"Collective name"`
		In         document.Scalar `json:"In msg nelems"`
		Out        document.Scalar `json:"Out msg nelems"`
		Dtype      document.Scalar
	}
}

type envelope struct {
	DistributedInfo struct {
		Rank  *int
		World *int `json:"world_size"`
	}
	DeviceProperties []struct{ Name *string }
	Base             int64  `json:"baseTimeNanoseconds"`
	Host             string `json:"host_name"`
}

type transfer struct {
	at    int64
	kind  step.Collective
	bytes float64
}

type trace struct {
	envelope
	profile                   step.Profile
	steps                     map[int64]span
	compute, nccl, gloo, work []span
	phases                    map[step.Field][]span
	transfers                 []transfer
}

// Read reads one, and makes a step of each ProfilerStep.
func Read(in io.Reader, firstLine int, options *source.Options, out *source.Result) error {
	out.Kind, out.Training = Kind, &source.Training{}
	t := &trace{steps: map[int64]span{}, phases: map[step.Field][]span{}, profile: step.Profile{Steps: map[string]int64{}, Collectives: map[string]int{}}}
	err := document.ReadJSON(in, firstLine, out, func(item document.Item) error {
		if item.Envelope || item.List == "" && ownKey.Match(item.JSON) {
			if err := item.Decode(&t.envelope); err != nil {
				out.Problem(item.Line, err.Error())
			}
			return nil
		}
		var e event
		err := item.Decode(&e)
		if err == nil && e.Ph == "X" && e.Dur >= 0 {
			t.add(&e)
		}
		return out.Done(item.Line, err)
	})
	if err != nil {
		return err
	}
	out.Profile = &t.profile
	return t.finish(options, out)
}

func (t *trace) add(e *event) {
	s, name := span{int64(e.Ts), int64(e.Ts + e.Dur)}, string(e.Name)
	number, isStep := strings.CutPrefix(name, "ProfilerStep#")
	switch category := strings.ToLower(string(e.Cat)); {
	case category == "kernel":
		t.addKernel(e, s)
	case category == "gpu_user_annotation":
	case isStep:
		if n, err := strconv.ParseUint(number, 10, 50); err == nil {
			t.steps[int64(n)], t.profile.Steps[name] = s, int64(e.Dur)
		}
	case strings.HasPrefix(name, "gloo:"):
		t.gloo = append(t.gloo, s)
		t.transfers = append(t.transfers, transfer{at: s.from, kind: kindOf(name)})
	case strings.HasPrefix(name, "enumerate(DataLoader)"):
		t.phases[step.DataMS] = append(t.phases[step.DataMS], s)
	case strings.HasPrefix(name, "Optimizer.step"):
		t.phases[step.OptimizerMS] = append(t.phases[step.OptimizerMS], s)
	case strings.HasPrefix(name, "autograd::engine::evaluate_function"):
		t.phases[step.BackwardMS], t.work = append(t.phases[step.BackwardMS], s), append(t.work, s)
	case strings.HasPrefix(name, "aten::"):
		t.work = append(t.work, s)
	}
}

func (t *trace) addKernel(e *event, s span) {
	if t.profile.Kernels++; !strings.HasPrefix(string(e.Name), "nccl") && !strings.HasPrefix(string(e.Name), "rccl") {
		t.compute = append(t.compute, s)
		return
	}
	t.profile.NCCLKernels, t.nccl = t.profile.NCCLKernels+1, append(t.nccl, s)
	name := string(e.Args.Collective)
	if name != "" {
		t.profile.Collectives[name]++
	} else {
		name = string(e.Name)
	}
	in, _ := strconv.ParseUint(string(e.Args.In), 10, 48) // older traces have no sizes
	out, _ := strconv.ParseUint(string(e.Args.Out), 10, 48)
	t.transfers = append(t.transfers, transfer{s.from, kindOf(name), float64(max(in, out)) * elementBytes[string(e.Args.Dtype)]})
}

var elementBytes = map[string]float64{"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2, "Byte": 1, "Char": 1, "Bool": 1}

func kindOf(name string) step.Collective {
	name = strings.ToLower(strings.ReplaceAll(name, "_", ""))
	for kind := range step.P2P {
		if strings.Contains(name, kind.String()) {
			return kind
		}
	}
	if strings.Contains(name, "send") || strings.Contains(name, "recv") {
		return step.P2P
	}
	return step.Other
}

func (t *trace) finish(options *source.Options, out *source.Result) error {
	p, always := &t.profile, span{math.MinInt64 / 2, math.MaxInt64 / 2}
	work, either := union(t.compute), union(t.compute, t.nccl)
	p.Busy, p.Compute, p.NCCL = either.within(always), work.within(always), union(t.nccl).within(always)
	p.Exposed, p.Rank, p.World = p.Busy-p.Compute, t.DistributedInfo.Rank, t.DistributedInfo.World
	base := step.Line{Identity: step.Identity{Run: source.UnnamedRun, Host: t.Host}}
	if len(t.DeviceProperties) > 0 && t.DeviceProperties[0].Name != nil {
		p.GPU = t.DeviceProperties[0].Name
		base.Model = *p.GPU
	}
	if base.Rank, _ = source.RankInName(out.File); p.Rank != nil {
		base.Rank = *p.Rank
	}
	if p.World != nil {
		base.World = max(*p.World, 0)
	}
	phases := map[step.Field]cover{step.DataMS: union(t.phases[step.DataMS])}
	if p.Kernels == 0 {
		// Only without a GPU is the time of the CPU's calls that of the work.
		work, either = union(t.work), union(t.work, t.gloo)
		phases[step.OptimizerMS], phases[step.BackwardMS] = union(t.phases[step.OptimizerMS]), union(t.phases[step.BackwardMS])
	}
	if len(t.steps) == 0 {
		out.Warn("it marks no steps; give the profiler a schedule, and call its step().")
	}
	slices.SortFunc(t.transfers, func(a, b transfer) int { return int(min(max(a.at-b.at, -1), 1)) })
	for _, number := range slices.Sorted(maps.Keys(t.steps)) {
		l, s := base, t.steps[number]
		l.Step, l.Time = number, max(0, t.Base/1e6+s.to/1e6)
		if l.Time < 1e12 || l.Time > 7e12 {
			l.Time = 0 // it counts from the machine's start
		}
		l.Set(step.StepMS, float64(s.to-s.from)/1e6)
		if len(t.nccl)+len(t.gloo) > 0 || base.World <= 1 {
			l.Set(step.WaitMS, float64(either.within(s)-work.within(s))/1e6)
		}
		for f, spans := range phases {
			if length := spans.within(s); p.Kernels > 0 {
				l.Set(f, float64(stalled(spans, either, s))/1e6)
			} else if len(spans) > 0 {
				l.Set(f, float64(length)/1e6)
			}
		}
		t.addTransfers(&l, s)
		err := l.Check()
		if err == nil {
			err = out.AddStep(options, 0, &l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// stalled is how much of spans, within bounds, the GPU had nothing to do in.
func stalled(spans, busy cover, bounds span) (length int64) {
	for _, s := range spans {
		if s = (span{max(s.from, bounds.from), min(s.to, bounds.to)}); s.from < s.to {
			length += s.to - s.from - busy.within(s)
		}
	}
	return length
}

func (t *trace) addTransfers(l *step.Line, s span) {
	first, _ := slices.BinarySearchFunc(t.transfers, s.from, func(x transfer, at int64) int { return int(min(max(x.at-at, -1), 1)) })
	for _, x := range t.transfers[first:] {
		if x.at >= s.to {
			break
		}
		l.Add(x.kind.Count(), 1)
		l.Add(x.kind.Bytes(), x.bytes)
	}
}
