package activity

import (
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// ScheduledHost is what a scheduler's records say of one host.
type ScheduledHost struct {
	// Covered is the time in which they, and not the host's processes, are its bill.
	Covered fleet.Spans
	// isListed is set if they have its capacity.
	isListed bool
}

// A process may be seen a little before its job starts, and after it ends.
const jobMargin = 5 * fleet.Minute

// ScheduledHosts describes some hosts, by their HostKeys. Records cover a host while its jobs follow each
// other and, if they list it as a node, for as long as they have all the cluster's jobs.
func ScheduledHosts(f *fleet.Fleet, names []string) map[string]*ScheduledHost {
	hosts := map[string]*ScheduledHost{}
	for _, name := range names {
		hosts[fleet.HostKey(name)] = &ScheduledHost{}
	}
	if len(hosts) == 0 {
		return hosts
	}
	covered := f.Covered()
	for _, machine := range f.Machines {
		if host := hosts[fleet.HostKey(machine[0].Name)]; host != nil {
			host.isListed = true
			host.Covered = append(host.Covered, coveredOn(machine, covered)...)
		}
	}

	jobs := map[*ScheduledHost][]fleet.Span{}
	byList := map[string][]*ScheduledHost{}
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			if !a.Start.Known() || len(a.Devices) == 0 {
				continue
			}
			span := fleet.Span{From: a.Start.Add(-jobMargin), To: max(a.Held().To, a.End).Add(jobMargin)}
			if a.Status == fleet.Open {
				span.To = fleet.Forever
			}
			named, isKnown := byList[a.Nodes]
			if !isKnown {
				named = hostsIn(a.Nodes, hosts)
				byList[a.Nodes] = named
			}
			for _, host := range named {
				isAround := func(c fleet.Span) bool { return c.From <= span.From && span.To <= c.To }
				if !slices.ContainsFunc(host.Covered, isAround) {
					jobs[host] = append(jobs[host], span)
				}
			}
		}
	}
	for _, host := range hosts {
		host.Covered = fleet.Union(append(host.Covered, fleet.Union(jobs[host], fleet.QuietSpell)...), 0)
	}
	return hosts
}

func hostsIn(list string, hosts map[string]*ScheduledHost) (named []*ScheduledHost) {
	for _, key := range HostKeys(list) {
		if host := hosts[key]; host != nil {
			named = append(named, host)
		}
	}
	return named
}

// coveredOn takes the time for which the records have all the cluster's jobs.
func coveredOn(machine fleet.Machine, covered fleet.Spans) fleet.Spans {
	last := &machine[len(machine)-1]
	life := fleet.Span{From: machine[0].From, To: last.Span().To}
	if last.Listed {
		return covered.Within(life)
	}
	// Whatever reports the node as it changes goes on reporting its jobs.
	if len(covered) > 0 {
		life.From = max(life.From, covered[0].From)
	}
	return fleet.Spans{life}
}

// Outside returns the parts of the records made of the host's processes that a scheduler's do not replace.
func (h *ScheduledHost) Outside(derived fleet.Records) (kept fleet.Records) {
	for _, a := range derived.Attempts {
		for _, span := range h.Covered.GapsIn(a.Held()) {
			part := *a
			part.Start, part.End = span.From, span.To
			kept.Attempts = append(kept.Attempts, &part)
		}
	}
	if h.isListed {
		return kept
	}
	for _, node := range derived.Nodes {
		for _, span := range h.Covered.GapsIn(node.Span()) {
			node.From, node.To = span.From, span.To
			kept.Nodes = append(kept.Nodes, node)
		}
	}
	return kept
}

// WithoutOverlap leaves out what the scheduler's records may count already, though they name no such host.
func WithoutOverlap(derived fleet.Records, scheduled *fleet.Fleet) fleet.Records {
	if len(derived.Attempts)+len(derived.Nodes) == 0 {
		return derived
	}
	watched := fleet.Span{From: fleet.Forever, To: fleet.NoTime}
	for _, node := range derived.Nodes {
		watched = fleet.Span{From: min(watched.From, node.From), To: max(watched.To, node.To)}
	}
	unrecorded := map[string]bool{}
	for _, a := range derived.Attempts {
		unrecorded[a.Name] = true
	}

	hasOtherJobs := false
	for attempts := range scheduled.Jobs() {
		for _, a := range attempts {
			if !a.Start.Known() || len(a.Devices) == 0 {
				continue
			}
			hasOtherJobs = hasOtherJobs || a.Status == fleet.Open || a.Held().To.Add(fleet.QuietSpell) > watched.From
			// A record that names no node can still be of a job or a pod that the agent saw.
			if a.Nodes == "" {
				delete(unrecorded, a.ID)
				delete(unrecorded, a.Alias)
			}
		}
	}
	derived.Attempts = slices.DeleteFunc(derived.Attempts, func(a *fleet.Attempt) bool { return !unrecorded[a.Name] })

	// Beside jobs on nodes that no list has, some capacity would look like all of it.
	isUnnamed := func(m fleet.Machine) bool { return m[0].Unnamed }
	if len(scheduled.Machines) == 0 && hasOtherJobs || slices.ContainsFunc(scheduled.Machines, isUnnamed) {
		derived.Nodes = nil
	}
	return derived
}
