package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// stamp is "" for what has not happened by now.
func stamp(at, now fleet.Time) string {
	if at > now {
		return ""
	}
	return at.Format(time.UTC)
}

func newEvent(kind, id string, at fleet.Time) fleet.Event {
	return fleet.Event{Kind: kind, Cluster: Cluster, ID: id, Observed: stamp(at, at)}
}

// events returns each version that a follower would see in a span.
func (f *Fleet) events(attempts []*attempt, span fleet.Span) (events []fleet.Event) {
	if opens := f.Open.From; span.Contains(opens) {
		for _, p := range f.pools {
			for _, n := range p.nodes {
				events = append(events, n.event(opens, false))
			}
		}
		for _, t := range teams {
			e := newEvent(fleet.KindQueue, t.name, opens)
			e.Queue = &fleet.QueueEvent{Kind: "partition", State: "UP", Quota: f.statedQuota(t).String(), Guaranteed: min(f.guaranteed(t), f.statedQuota(t)).String()}
			events = append(events, e)
		}
	}
	for _, o := range f.outages {
		for _, at := range [...]fleet.Time{o.From, o.To} {
			if span.Contains(at) {
				events = append(events, o.node.event(at, at == o.From))
			}
		}
	}
	for _, a := range attempts {
		for _, at := range slices.Compact([]fleet.Time{a.submit, a.start, a.running, a.end}) {
			if span.Contains(at) {
				events = append(events, a.events(at)...)
			}
		}
		events = append(events, a.faults(span)...)
	}
	return events
}

func (n *node) event(from fleet.Time, down bool) fleet.Event {
	e, count := newEvent(fleet.KindNode, n.name, from), strconv.Itoa(len(n.gpus))
	e.Node = &fleet.NodeEvent{Pools: []string{n.pool.name}, GPUs: []fleet.DeviceEvent{{Model: n.pool.model, Count: count}}, From: e.Observed, VRAM: int64(n.pool.gib) << 30}
	if down {
		e.Node.Unavailable, e.Node.UnavailableSince = count, e.Observed
	}
	return e
}

// events has one for the attempt, or else for each of its pods.
func (a *attempt) events(now fleet.Time) []fleet.Event {
	if !a.pool.hasPods {
		return []fleet.Event{a.event(now)}
	}
	var pods []fleet.Event
	for i := range a.podCount() {
		e := a.event(now)
		e.ID = a.podName(i)
		e.Job.Alias = a.team.name + "/" + e.ID
		e.Job.Namespace = a.team.name
		e.Job.GPUs[0].Count = strconv.Itoa(a.pool.gpusEach)
		e.Job.Course.Group = &fleet.JobGroup{ID: strconv.Itoa(a.job), Kind: "Job"}
		e.Job.Course.Indexes = nil
		if a.start <= now {
			e.Job.Nodes = a.gpus[i*a.pool.gpusEach].node.name
		}
		pods = append(pods, e)
	}
	return pods
}

func (a *attempt) podCount() int { return int(a.asks/fleet.OneGPU) / a.pool.gpusEach }

func (a *attempt) podName(i int) string { return fmt.Sprint(a.name, "-", i) }

// hostList spells nodes of one pool as Slurm does, such as sim-h100-[01-02,05].
func hostList(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	prefix := names[0][:strings.LastIndexByte(names[0], '-')+1]
	var numbers []int
	for _, name := range names {
		number, _ := strconv.Atoi(strings.TrimPrefix(name, prefix)) // we spelt it
		numbers = append(numbers, number)
	}
	slices.Sort(numbers)
	list := fmt.Sprintf("%02d", numbers[0])
	for i := 1; i < len(numbers); i++ {
		switch {
		case numbers[i] != numbers[i-1]+1:
			list += fmt.Sprintf(",%02d", numbers[i])
		case i+1 == len(numbers) || numbers[i+1] != numbers[i]+1:
			list += fmt.Sprintf("-%02d", numbers[i])
		}
	}
	return prefix + "[" + list + "]"
}

// courseEvent has the points before the start. The last seconds of a wait are spent on leaving the queue.
func (a *attempt) courseEvent(now fleet.Time) *fleet.CourseEvent {
	submit := stamp(a.submit, now)
	course := &fleet.CourseEvent{Live: now < a.end, Received: submit, Stored: submit, Enqueued: submit}
	if a.start <= now {
		course.Dequeued = stamp(max(a.submit, a.start.Add(-20*fleet.Second)), now)
		course.Submitted = stamp(max(a.submit, a.start.Add(-15*fleet.Second)), now)
	}
	return course
}

func (a *attempt) event(now fleet.Time) fleet.Event {
	e := newEvent(fleet.KindJob, strconv.Itoa(a.job), now)
	e.Job = &fleet.JobEvent{
		Name: a.name, Account: a.team.name, User: a.user, Queue: a.team.name, Pool: a.pool.name, State: "PENDING", Labels: map[string]string{"simulated": "true"},
		GPUs:   []fleet.DeviceEvent{{Model: a.pool.model, Count: a.asks.String()}},
		Submit: stamp(a.submit, now), Start: stamp(a.start, now), Running: stamp(a.running, now), End: stamp(a.end, now), Starting: a.start <= now && now < a.running,
		Course: a.courseEvent(now),
	}
	if a.start > a.submit {
		e.Job.Course.Reasons = []fleet.ReasonEvent{{Since: e.Job.Submit, Code: "Resources"}}
	}
	if a.start <= now {
		var nodes []string
		for on := range slices.Chunk(a.gpus, a.pool.gpusEach) {
			indexes := fleet.Indexes{Nodes: on[0].node.name}
			for _, g := range on {
				indexes.IDs = append(indexes.IDs, g.index)
			}
			nodes, e.Job.Course.Indexes = append(nodes, indexes.Nodes), append(e.Job.Course.Indexes, indexes)
		}
		e.Job.State, e.Job.Nodes = "RUNNING", hostList(nodes)
	}
	if a.end <= now {
		e.Job.State = a.state
	}
	return e
}

func (a *attempt) faults(span fleet.Span) (events []fleet.Event) {
	add := func(xid int, start, end fleet.Time) {
		for _, at := range slices.Compact([]fleet.Time{start, end}) {
			if span.Contains(at) {
				g := a.culpritGPU()
				facts := device.XidFault(xid, "simulated").Facts(g.node.name)
				facts.UUID, facts.Holders = g.uuid, []string{a.holder()}
				events = append(events, fleet.Event{
					Kind: fleet.KindFault, ID: fmt.Sprint(g.uuid, "/", int64(start)), Observed: stamp(at, at),
					Fault: &fleet.FaultEvent{FaultFacts: facts, Start: stamp(start, at), End: stamp(end, at)},
				})
			}
		}
	}
	switch {
	case a.start == fleet.Forever:
	case a.trouble == hardwareFault:
		add(fleet.XidLost, a.onset, a.repaired)
	case a.trouble == ownFault:
		add(31, a.onset, a.onset)
	default:
		add(92, a.harmlessXid, a.harmlessXid)
	}
	return events
}
