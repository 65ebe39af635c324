package ledger

import (
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Admission is one wait for GPUs that has ended.
type Admission struct {
	Attempt *fleet.Attempt // the first to start
	Wait    fleet.Millis
	Size    string // one of Sizes
}

// Sizes are the classes of job by GPUs or slices.
var Sizes = []string{"1", "2-4", "5-8", "9-32", "33+"}

func sizeOf(gpus fleet.Share) string {
	class, _ := slices.BinarySearch([]fleet.Share{fleet.OneGPU, 4 * fleet.OneGPU, 8 * fleet.OneGPU, 32 * fleet.OneGPU}, gpus)
	return Sizes[class]
}

// waitsAsOne reports whether a is a part of a job that was asked for as a whole. The
// pods of a service come one by one.
func waitsAsOne(a *fleet.Attempt) bool { return a.Grouped() && !a.Course.Group.IsService() }

// Admissions yields one for each attempt that started, and for each group of pods.
func Admissions(f *fleet.Fleet) iter.Seq[Admission] {
	return func(yield func(Admission) bool) {
		for attempts := range f.Jobs() {
			if waitsAsOne(attempts[0]) {
				if admission, ok := admissionOf(f, attempts); ok && !yield(admission) {
					return
				}
				continue
			}
			for _, a := range attempts {
				if a.Submit.Known() && a.Start.Known() && len(a.Devices) > 0 && !yield(Admission{a, max(0, a.Start.Sub(a.QueuedFrom())), sizeOf(granted(a))}) {
					return
				}
			}
		}
	}
}

func admissionOf(f *fleet.Fleet, group []*fleet.Attempt) (_ Admission, started bool) {
	var first *fleet.Attempt
	var holds []stage
	asked := fleet.NoTime
	for _, a := range group {
		if asked = fleet.Earliest(asked, a.Submit, a.Course.Early[fleet.Received]); a.Start.Known() {
			if first == nil || a.Start < first.Start {
				first = a
			}
			if len(group) > 1 {
				holds = append(holds, stage{Span: f.Held(a, fleet.NoTime), phase: running, gpus: granted(a)})
			}
		}
	}
	if first == nil || !asked.Known() {
		return Admission{}, false
	}
	peak := granted(first)
	for _, s := range furthest(holds) {
		peak = max(peak, s.gpus)
	}
	return Admission{first, max(0, first.Start.Sub(asked)), sizeOf(peak)}, true
}

// standing is what a job holds and waits for now.
type standing struct {
	held, wanted     fleet.Share
	running, waiting int // jobs: an array counts as its tasks
	since            fleet.Time
	reason           string
}

func (p *placer) standingOf(f *fleet.Fleet, attempts []*fleet.Attempt) standing {
	s := standing{since: fleet.NoTime}
	var ticket fleet.Share // it and the pods that it stands for want the same GPUs
	for _, a := range attempts {
		if a.Status != fleet.Open || len(a.Devices) == 0 {
			continue
		}
		var gpus fleet.Share
		for _, h := range p.holds(a, f.ClusterOf(a.Cluster)) {
			gpus += h.share
		}
		if a.Start.Known() {
			s.held, s.running = s.held+gpus, 1
			continue
		}
		tasks := 1
		if c := a.Course; c != nil {
			if tasks = max(c.Tasks, 1); len(c.Reasons) > 0 {
				s.reason = c.Reasons[len(c.Reasons)-1].Code
			}
		}
		if s.waiting, s.since = tasks, fleet.Earliest(s.since, a.QueuedFrom()); a.Ticket() {
			ticket += gpus
		} else {
			s.wanted += min(gpus, fleet.MaxShare/fleet.Share(tasks)) * fleet.Share(tasks)
		}
	}
	s.wanted = max(s.wanted, ticket)
	return s
}
