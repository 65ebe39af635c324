package ledger

import (
	"slices"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// hostIndexes has the indexes of an attempt's GPUs by fleet.HostKey, and under "" those that name no host.
type hostIndexes map[string][]int

func indexesByHost(a *fleet.Attempt) hostIndexes {
	if a.Course == nil {
		return nil
	}
	byHost := hostIndexes{}
	for _, indexes := range a.Course.Indexes {
		if indexes.Nodes == "" {
			byHost[""] = indexes.IDs
		}
		for _, key := range activity.HostKeys(indexes.Nodes) {
			byHost[key] = indexes.IDs
		}
	}
	return byHost
}

func (h hostIndexes) on(node string) []int {
	if indexes, isNamed := h[fleet.HostKey(node)]; isNamed {
		return indexes
	}
	return h[""]
}

// Allocations returns what the schedulers' records say is held at a moment, by fleet.HostKey.
// A job that was running when it was last seen runs on.
func Allocations(f *fleet.Fleet, book *pricing.Book, at fleet.Time) map[string][]activity.Allocation {
	byHost := map[string][]activity.Allocation{}
	p := placer{inventory: newInventory(f.Machines), book: book, perNode: true}
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			if !a.Start.Known() || a.Start > at || a.Source == fleet.SourceProcesses {
				continue
			}
			if a.Status != fleet.Open && !a.Held().Contains(at) {
				continue
			}
			for _, h := range p.holds(a, f.ClusterOf(a.Cluster)) {
				allocation := activity.Allocation{Attempt: a, Devices: h.share}
				_, profile := fleet.SplitMIG(h.model)
				if profile != "" || fleet.MIGSlicesPerCard(h.model, h.slice) > 0 {
					allocation.Devices, allocation.IsMIG = h.units, true
				}
				key := fleet.HostKey(h.node)
				byHost[key] = append(byHost[key], allocation)
			}
		}
	}
	return byHost
}

// AddVictims adds the jobs that findings say were killed or hung to those that each fault hit. Faults
// from a kernel log or an exporter name no holder. The window of q must include the faults.
func AddVictims(list *activity.FaultList, f *fleet.Fleet, q Query) error {
	q.Usage = nil
	_, all, err := runAudit(f, q, false)
	if err != nil {
		return err
	}
	victims := map[string][]*fleet.Attempt{}
	for _, found := range all {
		if found.Fault != nil && len(found.attempts) > 0 {
			victims[*found.Fault] = append(victims[*found.Fault], fleet.Current(found.attempts))
		}
	}
	for i := range list.Faults {
		fault := &list.Faults[i]
		for _, a := range victims[fault.ID] {
			isNamed := slices.ContainsFunc(fault.Hit, func(t activity.Tenant) bool { return t.Job != nil && *t.Job == a.Job() })
			if !isNamed {
				fault.Hit = append(fault.Hit, activity.TenantOf(a))
			}
		}
	}
	return nil
}
