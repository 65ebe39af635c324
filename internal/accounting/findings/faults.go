package findings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// These say how close to a fault a job must end, or hang, for the fault to be the cause.
const (
	// noticedWithin is how long after a job has ended its fault may be noticed.
	noticedWithin = 2 * fleet.Minute
	// stoppedWithin is how soon a fault usually stops a job.
	stoppedWithin = 5 * fleet.Minute
	// timeoutWithin allows for the longest default timeout of a collective, for which the other
	// ranks wait before the job fails.
	timeoutWithin = 31 * fleet.Minute
)

// jobKillingFault is a fault that killed an attempt, or hung it.
type jobKillingFault struct {
	*fleet.Fault
	victim *fleet.Attempt
	cause  string // for Finding.Cause
	// until is when the victim ended or, if it was not killed, when its hang did.
	until fleet.Time
	// killed and hung are both set if the victim hung and then died of that.
	killed, hung bool
}

// explainsBetter reports whether f is a likelier cause of an attempt's end than other. No code can
// cause a fault of hardware, so that comes first. Otherwise the earlier one does, since a job's own
// fault can upset the driver.
func (f jobKillingFault) explainsBetter(other jobKillingFault) bool {
	isHardware := f.cause == device.Hardware
	otherIsHardware := other.cause == device.Hardware
	if isHardware != otherIsHardware {
		return isHardware
	}
	return f.Start < other.Start
}

// faultDetector finds the faults that killed or hung jobs. This file matches faults to attempts, and
// faults_blame.go works out the time that they cost.
type faultDetector struct {
	*detector
	byHost map[string][]*fleet.Fault // by fleet.HostKey, in order of start
}

func newFaultDetector(d *detector) *faultDetector {
	faults := d.stream.Fleet.Faults
	byHost := map[string][]*fleet.Fault{}
	for i := range faults {
		host := fleet.HostKey(faults[i].Node)
		byHost[host] = append(byHost[host], &faults[i])
	}
	return &faultDetector{detector: d, byHost: byHost}
}

// endedWell reports whether nothing in the state of an attempt suggests that a fault ended it.
func endedWell(a *fleet.Attempt) bool {
	return a.State == "" || ledger.Completed(a) || ledger.StateHasPrefix(a, "preempted")
}

// endedBadly reports whether an attempt is over, and a fault could be why.
func endedBadly(a *fleet.Attempt) bool { return a.Status != fleet.Open && !endedWell(a) }

// faultsOf returns the faults that stopped the attempts of a job.
func (d *faultDetector) faultsOf(job *ledger.StreamedJob) []jobKillingFault {
	var faults []jobKillingFault
	for _, a := range job.Attempts {
		mayHaveHung := len(job.Runs) > 0
		if !a.Start.Known() || (!mayHaveHung && !endedBadly(a)) {
			continue
		}
		fault, found := d.faultOf(job, a)
		if !found {
			continue
		}
		// The pods of a job go down together, so a fault counts once. Each pod of a service is on its own.
		isListed := slices.ContainsFunc(faults, func(other jobKillingFault) bool { return other.ID == fault.ID })
		if !isListed || ledger.IsService(a) {
			faults = append(faults, fault)
		}
	}
	return faults
}

// faultOf picks the fault that best explains why an attempt ended or hung.
func (d *faultDetector) faultOf(job *ledger.StreamedJob, a *fleet.Attempt) (best jobKillingFault, found bool) {
	held := d.stream.Held(a)
	holds := d.stream.HoldsOf(a)
	for i := range holds {
		for _, fault := range d.faultsOn(holds[i].Node, held.From, held.To.Add(noticedWithin)) {
			candidate, matches := d.match(job, a, &holds[i], fault)
			if matches && (!found || candidate.explainsBetter(best)) {
				best = candidate
				found = true
			}
		}
	}
	if !found && a.Status != fleet.Open && ledger.StateHasPrefix(a, "node_fail") {
		return nodeFailure(a, holds, held.To), true
	}
	return best, found
}

// faultsOn returns the faults of a node that began from first to last, both included.
func (d *faultDetector) faultsOn(node string, first, last fleet.Time) []*fleet.Fault {
	faults := d.byHost[fleet.HostKey(node)]
	from, _ := slices.BinarySearchFunc(faults, first, func(f *fleet.Fault, at fleet.Time) int {
		return cmp.Compare(f.Start, at)
	})
	to := from
	for to < len(faults) && faults[to].Start <= last {
		to++
	}
	return faults[from:to]
}

// match reports whether a fault on the node of one of an attempt's holds killed or hung the attempt.
func (d *faultDetector) match(
	job *ledger.StreamedJob, a *fleet.Attempt, hold *ledger.PricedHold, fault *fleet.Fault,
) (jobKillingFault, bool) {
	isNamed := namesAttempt(fault, a)
	hitAnotherJob := !isNamed && namesAnyJob(fault)
	isUnusedLink := fault.Kind == fleet.FaultLink && !mayUseNetwork(job, a)
	if device.Harmless(&fault.FaultFacts) || hitAnotherJob || isUnusedLink {
		return jobKillingFault{}, false
	}
	hadWholeNode := hold.NodeGPUs > 0 && hold.DevicesOnNode >= hold.NodeGPUs && hold.Slice == ""
	surelyHadGPU := isNamed || hadWholeNode

	end := d.stream.Held(a).To
	hangEnd, hung := endOfHangAt(job, a, fault.Start, end)
	result := jobKillingFault{
		Fault:  fault,
		victim: a,
		cause:  causeOf(fault),
		until:  end,
		hung:   hung,
	}
	timeToEnd := end.Sub(fault.Start)
	switch {
	case !endedBadly(a):
		// It outlived the fault.
	case hung:
		result.killed = end.Sub(hangEnd) <= stoppedWithin
	case ledger.Failed(a):
		result.killed = timeToEnd <= stoppedWithin || (surelyHadGPU && timeToEnd <= timeoutWithin)
	default:
		// It was cancelled or timed out, for which there are many other reasons.
		result.killed = surelyHadGPU && timeToEnd <= stoppedWithin
	}
	if result.killed {
		return result, true
	}
	// A hang that follows a fault in the job's own code stays a finding of the kind "hang".
	result.until = hangEnd
	return result, hung && result.cause != causeJob
}

// namesAttempt reports whether a fault names an attempt among the holders of its GPU.
func namesAttempt(fault *fleet.Fault, a *fleet.Attempt) bool {
	return slices.ContainsFunc(fault.Holders, func(label string) bool {
		name, _ := activity.HolderName(label)
		return name == a.ID || name == a.Alias || (a.Source == fleet.SourceProcesses && name == a.Name)
	})
}

// namesAnyJob reports whether a fault names a holder that a scheduler knows.
func namesAnyJob(fault *fleet.Fault) bool {
	return slices.ContainsFunc(fault.Holders, func(label string) bool {
		_, isJob := activity.HolderName(label)
		return isJob
	})
}

// mayUseNetwork reports whether an attempt has other nodes or other pods to talk to.
func mayUseNetwork(job *ledger.StreamedJob, a *fleet.Attempt) bool {
	return len(job.Attempts) > 1 || len(activity.HostKeys(a.Nodes)) > 1
}

func causeOf(fault *fleet.Fault) string {
	switch fault.Class {
	case device.Application:
		return causeJob
	case device.Hardware, device.Driver:
		return fault.Class
	}
	return causeUnknown
}

// endOfHangAt looks for a hang in an attempt that began around the time of a fault, and returns when it ended.
func endOfHangAt(
	job *ledger.StreamedJob, a *fleet.Attempt, faultAt, attemptEnd fleet.Time,
) (end fleet.Time, hung bool) {
	for _, run := range job.Runs {
		if !run.Includes(a) {
			continue
		}
		for i := range run.List {
			loss := &run.List[i]
			beganThen := isClose(loss.From, faultAt)
			if loss.Cause == fleet.CauseHang && beganThen && loss.To > faultAt && loss.From < attemptEnd {
				end = loss.To
				hung = true
			}
		}
	}
	return end, hung
}

// isClose reports whether at is within stoppedWithin of an event, before or after it.
func isClose(at, event fleet.Time) bool {
	return at >= event.Add(-stoppedWithin) && at <= event.Add(stoppedWithin)
}

// nodeFailure stands in for a fault that only the scheduler tells of, by ending an attempt as
// NODE_FAIL. If the attempt had several nodes, the one to blame is that which went out of service as
// the attempt ended.
func nodeFailure(a *fleet.Attempt, holds []ledger.PricedHold, end fleet.Time) jobKillingFault {
	fault := &fleet.Fault{
		ID:    fmt.Sprint("node-failure/", a.ID, "/", a.Start),
		Start: end,
		FaultFacts: fleet.FaultFacts{
			Kind:    "A node failure",
			Meaning: "The scheduler lost the node",
			Action:  "Look in the node's logs for why it stopped answering.",
		},
	}
	for i := range holds {
		hasOneNode := holds[0].Node == holds[len(holds)-1].Node
		if hasOneNode || wentDownAround(holds[i].Machine, end) {
			fault.Node = holds[i].Node
		}
	}
	return jobKillingFault{
		Fault:  fault,
		victim: a,
		cause:  device.Hardware,
		until:  end,
		killed: true,
	}
}

// wentDownAround reports whether GPUs of a machine, which may be nil, went out of service around an instant.
func wentDownAround(m *ledger.Machine, at fleet.Time) bool {
	return m != nil && slices.ContainsFunc(m.Versions, func(node fleet.Node) bool {
		return node.Unavailable > 0 && isClose(node.UnavailableSince, at)
	})
}
