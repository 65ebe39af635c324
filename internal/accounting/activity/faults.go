package activity

import (
	"cmp"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// FaultList is faults, latest first. Its JSON is public.
type FaultList struct {
	Faults     []ListedFault `json:"faults"`
	FaultCount int           `json:"fault_count" doc:"Before limit."`
	Warnings   []string      `json:"warnings"`
}

// ListedFault is a fault, and whom it hit.
type ListedFault struct {
	ID string `json:"id"`
	fleet.FaultFacts
	Start string   `json:"start"`
	End   *string  `json:"end" doc:"Null while it lasts."`
	Hit   []Tenant `json:"hit" doc:"The holders, with their jobs."`
}

// ListFaults lists the last of some faults that are in order, or with a limit of 0 all.
func ListFaults(faults []fleet.Fault, limit int, records *fleet.Fleet, zone *time.Location) *FaultList {
	list := &FaultList{Faults: []ListedFault{}, FaultCount: len(faults), Warnings: []string{}}
	if len(faults) == 0 {
		return list
	}
	faults = faults[len(faults)-min(len(faults), cmp.Or(limit, len(faults))):]
	owners := NewOwners(records, fleet.Span{From: faults[0].Start.Add(-Reach), To: faults[len(faults)-1].Start + 1})
	for _, f := range slices.Backward(faults) {
		listed := ListedFault{ID: f.ID, FaultFacts: f.FaultFacts, Start: f.Start.Format(zone), Hit: []Tenant{}}
		if f.End.Known() {
			listed.End = new(f.End.Format(zone))
		}
		for _, label := range f.Holders {
			// The fault may have ended the job a moment before it was noticed.
			var last *fleet.Attempt
			owners.Split(f.Node, label, fleet.Span{From: f.Start.Add(-Reach), To: f.Start + 1}, func(_ fleet.Span, a *fleet.Attempt) { last = cmp.Or(a, last) })
			listed.Hit = append(listed.Hit, tenantOf(label, last))
		}
		list.Faults = append(list.Faults, listed)
	}
	return list
}
