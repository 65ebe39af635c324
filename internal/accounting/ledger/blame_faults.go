package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// How close to a fault a job must end, or hang, for the fault to be the cause.
const (
	noticedWithin = 2 * fleet.Minute // the job may end before the fault is seen
	struckWithin  = 5 * fleet.Minute
	// timeoutWithin allows for the longest default timeout of a collective.
	timeoutWithin = 31 * fleet.Minute
)

// blow is a fault that stopped a job.
type blow struct {
	*fleet.Fault
	victim *fleet.Attempt
	cause  string
	// until is when the victim ended or, if it was not killed, when its hang did.
	until          fleet.Time
	killed, isHung bool
}

func stateIs(a *fleet.Attempt, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool {
		return len(a.State) >= len(start) && strings.EqualFold(a.State[:len(start)], start)
	})
}

func failed(a *fleet.Attempt) bool {
	return a.Status != fleet.Open && stateIs(a, "fail", "node_fail", "boot_fail", "out_of_memory", "oom", "error", "requeued")
}

func succeeded(a *fleet.Attempt) bool {
	return a.State == "" || stateIs(a, "complete", "succe", "pass", "done", "finish", "preempted")
}

func (x *audit) blowsTo(j *job) (blows []blow) {
	for _, a := range j.attempts {
		if !a.Start.Known() || len(j.runs) == 0 && (a.Status == fleet.Open || succeeded(a)) {
			continue
		}
		if b, struck := x.blowTo(j, a); struck && !slices.ContainsFunc(blows, func(other blow) bool { return other.ID == b.ID && !isService(a) }) {
			blows = append(blows, b)
		}
	}
	return blows
}

// blowTo picks the fault that explains how an attempt ended. No code can cause one of hardware,
// so that comes first; of the others the earliest does, since a job's own fault can upset the driver.
func (x *audit) blowTo(j *job, a *fleet.Attempt) (best blow, struck bool) {
	held := x.held(a)
	for _, p := range x.partsOf(a, x.holderOf(a.Owner, a.Class)) {
		faults := x.faults[fleet.HostKey(p.node)]
		first, _ := slices.BinarySearchFunc(faults, held.From, func(f *fleet.Fault, at fleet.Time) int { return cmp.Compare(f.Start, at) })
		for _, f := range faults[first:] {
			if f.Start > held.To.Add(noticedWithin) {
				break
			}
			b, fits := x.fit(j, a, &p, f)
			rank := func(b blow) int { return map[bool]int{true: -1}[b.cause == device.Hardware] }
			if fits && (!struck || cmp.Or(rank(b)-rank(best), cmp.Compare(b.Start, best.Start)) < 0) {
				best, struck = b, true
			}
		}
	}
	if !struck && a.Status != fleet.Open && stateIs(a, "node_fail") {
		return x.nodeFailure(a), true
	}
	return best, struck
}

func (x *audit) fit(j *job, a *fleet.Attempt, p *part, f *fleet.Fault) (_ blow, fits bool) {
	named := slices.ContainsFunc(f.Holders, func(label string) bool {
		name, _ := activity.HolderName(label)
		return name == a.ID || name == a.Alias || a.Source == fleet.SourceProcesses && name == a.Name
	})
	others := !named && slices.ContainsFunc(f.Holders, func(label string) bool { _, known := activity.HolderName(label); return known })
	certain := named || p.nodeGPUs > 0 && p.allDevices >= p.nodeGPUs && p.slice == ""
	if device.Harmless(&f.FaultFacts) || others || f.Kind == fleet.FaultLink && len(activity.HostKeys(a.Nodes)) < 2 && len(j.attempts) < 2 {
		return blow{}, false
	}
	b := blow{Fault: f, victim: a, cause: map[string]string{device.Application: causeJob, device.Hardware: device.Hardware, device.Driver: device.Driver}[f.Class], until: x.held(a).To}
	b.cause = cmp.Or(b.cause, causeUnknown)
	stopped := b.until
	for _, run := range j.runs {
		for _, loss := range run.List {
			if after := loss.From.Sub(f.Start); loss.Cause == fleet.CauseHang && run.isIn(a) && after <= struckWithin && after >= -struckWithin && loss.To > f.Start && loss.From < b.until {
				b.isHung, stopped = true, loss.To
			}
		}
	}
	switch after := b.until.Sub(f.Start); {
	case a.Status == fleet.Open || succeeded(a):
	case b.isHung:
		b.killed = b.until.Sub(stopped) <= struckWithin
	case failed(a):
		b.killed = after <= struckWithin || certain && after <= timeoutWithin
	default:
		b.killed = certain && after <= struckWithin
	}
	if !b.killed {
		b.until = stopped
	}
	return b, b.killed || b.isHung && b.cause != causeJob
}

// nodeFailure stands in for a fault that only the scheduler tells of. Its node is the one that
// went out of service as the job ended.
func (x *audit) nodeFailure(a *fleet.Attempt) blow {
	end, parts := x.held(a).To, x.partsOf(a, x.holderOf(a.Owner, a.Class))
	f := &fleet.Fault{ID: fmt.Sprint("node-failure/", a.ID, "/", a.Start), Start: end, FaultFacts: fleet.FaultFacts{
		Kind: "A node failure", Meaning: "The scheduler lost the node", Action: "Look in the node's logs for why it stopped answering.",
	}}
	for _, p := range parts {
		down := func(n fleet.Node) bool {
			return n.Unavailable > 0 && n.UnavailableSince >= end.Add(-struckWithin) && n.UnavailableSince <= end.Add(struckWithin)
		}
		if parts[0].node == parts[len(parts)-1].node || p.machine != nil && slices.ContainsFunc(p.machine.versions, down) {
			f.Node = p.node
		}
	}
	return blow{Fault: f, victim: a, cause: device.Hardware, until: end, killed: true}
}

// blameFault takes what an attempt held while the blow stopped it and, if that killed it, the work
// since its last checkpoint. The other pods of a job go down with the victim.
func (x *audit) blameFault(s *suspect, j *job, b blow, held fleet.Span) {
	lost := fleet.Span{From: b.Start, To: b.until}
	if s.Attempt != b.victim {
		ended := s.Status != fleet.Open && !succeeded(s.Attempt) && held.To <= b.until.Add(timeoutWithin)
		if !s.Grouped() || isService(s.Attempt) || !held.Contains(min(b.Start, b.until-1)) || !ended && !b.isHung {
			return
		} else if b.killed = b.killed && ended; b.killed {
			lost.To = held.To
		}
	}
	f := x.finding(KindFault, s.job, b.ID)
	if f.Summary == "" {
		x.describeFault(f, b)
	}
	if b.killed && !isService(s.Attempt) {
		lost.From = x.savedUntil(f, j, s.Attempt, b)
	} else if b.isHung && !b.killed && x.until.Sub(b.until) < heardWithin && x.stillHolds(s.Attempt) {
		f.since = b.Start
	}
	s.blame(f, lost.Clip(held), entire)
}

func (x *audit) describeFault(f *found, b blow) {
	where, did := "", map[bool]string{true: "killed", false: "hung"}[b.killed]
	if b.Node != "" {
		where, f.Nodes = " on "+b.Node, []string{b.Node}
	}
	if gpu := cmp.Or(b.UUID, b.PCI); gpu != "" {
		f.GPUs = []string{gpu}
	}
	f.Cause, f.Fault, f.NextStep = b.cause, &b.ID, cmp.Or(b.Action, "See `gputally faults`.")
	subject := jobOf(f.attempts)
	if f.Summary = fmt.Sprintf("%s was %s by %s%s", subject, did, strings.Replace(b.Name(), "A node", "a node", 1), where); b.cause == causeJob {
		f.Summary = fmt.Sprintf("%s died of a fault in its own code (%s%s)", subject, b.Name(), where)
	}
	f.note("%s.", strings.TrimSuffix(fmt.Sprintf("%s at %s: %s", b.Name(), x.clock(b.Start), b.Meaning), ": "))
	if b.killed {
		f.note("%s ended at %s as %s.", b.victim.Label(), x.clock(b.until), b.victim.State)
	}
}

func (x *audit) savedUntil(f *found, j *job, a *fleet.Attempt, b blow) fleet.Time {
	saved := fleet.NoTime
	for _, run := range j.runs {
		if run.Saved >= a.Start && run.Saved <= b.until {
			saved = max(saved, min(run.Saved, b.Start))
		}
	}
	if saved.Known() {
		f.note("Its work was saved up to %s.", x.clock(saved))
		return saved
	} else if every := x.Rules.CheckpointEvery; every > 0 {
		f.note("It reported no checkpoint, so one is assumed at most %s before.", lengthOf(every))
		return b.Start.Add(-every)
	}
	f.note("It reported no checkpoint, so all of the attempt counts as lost.")
	return a.Start
}
