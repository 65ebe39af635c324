package activity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// HolderHistory is the history of which GPUs an agent saw on one node, and of who was using them. It lets a node that has no
// scheduler be billed: if ada's processes were on two GPUs from 09:00 to 12:00, Records makes an attempt for that, just
// as a scheduler would have.
//
// It leaves out what the GPUs did, so that its runs merge and years of them stay small.
type HolderHistory struct {
	Node    string
	devices Devices
}

// Put adds an hour, in place of any earlier version of it. Hours may come in any order.
func (t *HolderHistory) Put(hour Hour) {
	newRuns := map[Key][]Run{}
	for _, d := range hour.Devices {
		t.devices.findOrAdd(d)
		newRuns[d.Key] = d.Runs
	}
	// A device that the hour lacks loses whatever an earlier version of the hour gave it.
	for i := range t.devices {
		d := &t.devices[i]
		d.Runs = replaceHour(d.Runs, hour.Span(), newRuns[d.Key])
	}
}

// replaceHour returns runs with those during an hour replaced. Of the new runs it keeps only those that an agent took,
// and only their holders and whether the device was lost. It reuses the memory of runs.
func replaceHour(runs []Run, hour fleet.Span, newRuns []Run) []Run {
	compareEnd := func(run Run, t fleet.Time) int { return cmp.Compare(run.To, t) }
	firstAffected, _ := slices.BinarySearchFunc(runs, hour.From+1, compareEnd)
	rest := slices.Clone(runs[firstAffected:])
	runs = runs[:firstAffected]

	if len(rest) > 0 { // the first of them may have begun before the hour
		runs = appendRun(runs, rest[0].pieceWithin(fleet.Span{From: fleet.NoTime, To: hour.From}))
	}
	for _, run := range newRuns {
		if run.FromAgent {
			runs = appendRun(runs, withoutMeasurements(run))
		}
	}
	for _, run := range rest {
		runs = appendRun(runs, run.pieceWithin(fleet.Span{From: hour.To, To: fleet.Forever}))
	}
	return runs
}

func withoutMeasurements(run Run) Run {
	if run.State != Lost {
		run.State = Unread
	}
	run.Work = 0
	run.Energy = NoEnergy
	run.Memory = 0
	return run
}

// Until returns the end of the latest run, or NoTime if there are none.
func (t *HolderHistory) Until() fleet.Time {
	until := fleet.NoTime
	for _, d := range t.devices {
		if len(d.Runs) > 0 {
			until = max(until, d.Runs[len(d.Runs)-1].To)
		}
	}
	return until
}

// Records returns records such as a scheduler would have given: a version of the node for each time in which its GPUs
// stayed the same, and an attempt for each time in which a holder had the same amount of them.
func (t *HolderHistory) Records(now fleet.Time, interner *fleet.Interner) fleet.Records {
	var capacityChanges []shareChange
	changesByHolder := map[string][]shareChange{}
	// The runs say nothing of utilisation, so any rules will do.
	DefaultRules.Parts(t.devices, fleet.Span{From: fleet.NoTime, To: now}, now, func(part Part) {
		begins, ends := shareChangesOf(&part)
		capacityChanges = append(capacityChanges, begins, ends)
		if part.Holder != "" && part.Class != Gone {
			changesByHolder[part.Holder] = append(changesByHolder[part.Holder], begins, ends)
		}
	})

	var records fleet.Records
	for _, period := range steadyPeriods(capacityChanges) {
		records.Nodes = append(records.Nodes, t.nodeVersion(period))
	}
	for label, changes := range changesByHolder {
		holder := device.ParseHolder(label)
		for _, period := range steadyPeriods(changes) {
			records.Attempts = append(records.Attempts, t.attempt(holder, period, interner))
		}
	}
	return records
}

func (t *HolderHistory) nodeVersion(period steadyPeriod) fleet.Node {
	node := fleet.NewNode(t.Node)
	node.From = period.From
	node.To = period.To
	node.Observed = period.To
	node.Devices = period.devices
	node.Unavailable = period.lost
	node.UnavailableSince = period.From
	return node
}

func (t *HolderHistory) attempt(holder device.Holder, period steadyPeriod, interner *fleet.Interner) *fleet.Attempt {
	a := fleet.NewAttempt()
	a.Owner = interner.Owner(fleet.Owner{
		Account:   defaultAccount(holder),
		User:      valueOrZero(holder.User),
		Namespace: valueOrZero(holder.Namespace),
	})
	a.Class = interner.Class(fleet.Class{Source: fleet.SourceProcesses})
	a.Grant = interner.Grant(fleet.Grant{Devices: period.devices})
	a.ID = processAttemptID(t.Node, holder)
	a.Name = cmp.Or(schedulerName(holder), holder.String())
	a.Nodes = t.Node
	a.Start = period.From
	a.End = period.To
	a.Observed = period.To
	a.Status = fleet.Estimated
	return &a
}

// processAttemptID returns the id of the attempts that are made from a holder's processes, such as "gpu01: user ada".
func processAttemptID(node string, holder device.Holder) string { return node + ": " + holder.String() }

// shareChange is a moment at which an amount of GPUs of one model is added or, if it is negative, taken away.
type shareChange struct {
	at     fleet.Time
	model  string
	lost   bool
	amount fleet.Share
}

func shareChangesOf(part *Part) (begins, ends shareChange) {
	begins = shareChange{at: part.From, model: part.GPU.Model, lost: part.Class == Gone, amount: part.Share}
	ends = begins
	ends.at = part.To
	ends.amount = -part.Share
	return begins, ends
}

// steadyPeriod is a time in which there are some GPUs, and they stay the same.
type steadyPeriod struct {
	fleet.Span
	devices []fleet.Device
	lost    fleet.Share // how many of them are lost
}

// steadyPeriods adds up changes in order of time, and returns the periods between them. It sorts its argument.
func steadyPeriods(changes []shareChange) []steadyPeriod {
	slices.SortFunc(changes, func(a, b shareChange) int { return cmp.Compare(a.at, b.at) })
	var periods []steadyPeriod
	var current steadyPeriod
	sharesByModel := map[string]fleet.Share{}
	var lost fleet.Share
	for i, change := range changes {
		sharesByModel[change.model] += change.amount
		if change.lost {
			lost += change.amount
		}
		if i+1 < len(changes) && changes[i+1].at == change.at {
			continue // changes at the same moment may cancel out
		}
		devices := devicesOf(sharesByModel)
		if slices.Equal(devices, current.devices) && lost == current.lost {
			continue
		}
		if len(current.devices) > 0 {
			current.To = change.at
			periods = append(periods, current)
		}
		current = steadyPeriod{Span: fleet.Span{From: change.at}, devices: devices, lost: lost}
	}
	return periods
}

func devicesOf(sharesByModel map[string]fleet.Share) []fleet.Device {
	var devices []fleet.Device
	for _, model := range slices.Sorted(maps.Keys(sharesByModel)) {
		if sharesByModel[model] > 0 {
			devices = append(devices, fleet.Device{Model: model, Count: sharesByModel[model]})
		}
	}
	return devices
}

// DeriveRecords returns the HolderHistory.Records of each node that an agent watched, given hours in order of node. The caller
// still has to remove whatever a scheduler's records cover: see ScheduledHosts and WithoutOverlap.
func DeriveRecords(hours []Hour, now fleet.Time) fleet.Records {
	var records fleet.Records
	var interner fleet.Interner
	for len(hours) > 0 {
		tenancy := HolderHistory{Node: hours[0].Node}
		isWatched := false
		for len(hours) > 0 && hours[0].Node == tenancy.Node {
			tenancy.Put(hours[0])
			isWatched = isWatched || hours[0].HasAgentSamples()
			hours = hours[1:]
		}
		if isWatched && tenancy.Node != "" {
			records.Append(tenancy.Records(now, &interner))
		}
	}
	return records
}
