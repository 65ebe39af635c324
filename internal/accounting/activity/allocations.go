package activity

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// Allocation is what an attempt holds on one node, according to the scheduler's records. A Board uses it to show
// holders for devices whose readings name none, as dcgm-exporter's often do not.
type Allocation struct {
	Attempt *fleet.Attempt
	// Devices counts GPUs or, if IsMIG is set, MIG instances.
	Devices fleet.Share
	IsMIG   bool
}

func separateMIG(allocations []Allocation) (ofCards, ofInstances []Allocation) {
	for _, allocation := range allocations {
		if allocation.IsMIG {
			ofInstances = append(ofInstances, allocation)
		} else {
			ofCards = append(ofCards, allocation)
		}
	}
	return ofCards, ofInstances
}

// slot is a GPU or a MIG instance on a board, while its holders are being worked out.
type slot struct {
	*LiveUse
	// attempt is that of one of its holders, or nil if none is known.
	attempt *fleet.Attempt
}

func (s *slot) addHolder(a *fleet.Attempt) {
	s.Holders = append(s.Holders, TenantOf(a))
	s.attempt = cmp.Or(s.attempt, a)
}

func (s *slot) isHeldBy(a *fleet.Attempt) bool {
	return slices.ContainsFunc(s.Holders, func(t Tenant) bool { return t.RawID != nil && *t.RawID == a.ID })
}

// placeAllocations gives holders to the slots of one node, for the allocations that its readings do not account for. It
// ignores the scheduler's GPU indexes, because Slurm may number a node's GPUs differently than the readings do.
func placeAllocations(slots []*slot, allocations []Allocation) {
	var unplaced []*fleet.Attempt
	var unplacedDevices fleet.Share
	for _, allocation := range allocations {
		missing := allocation.Devices
		for _, s := range slots {
			if s.isHeldBy(allocation.Attempt) {
				missing -= fleet.OneGPU
			}
		}
		if missing <= 0 {
			continue
		}
		unplacedDevices += missing
		if !slices.Contains(unplaced, allocation.Attempt) {
			unplaced = append(unplaced, allocation.Attempt)
		}
	}
	if unplacedDevices > 0 {
		roundedUp := int((unplacedDevices + fleet.OneGPU - 1) / fleet.OneGPU)
		placeByCount(slots, unplaced, roundedUp)
	}
}

// likeliestHeld lists the states in the order in which devices are assumed to be the held ones.
var likeliestHeld = []string{Active.String(), Unknown.String(), Idle.String(), Gone.String()}

// placeByCount gives count of the slots that have no holder to the attempts. It assumes that the busy devices are the
// held ones, as a statement does. If there are several attempts it does not pick one for each slot, since that could
// call the wrong job idle.
func placeByCount(slots []*slot, attempts []*fleet.Attempt, count int) {
	candidates := slices.DeleteFunc(slices.Clone(slots), func(s *slot) bool { return len(s.Holders) > 0 })
	slices.SortStableFunc(candidates, func(a, b *slot) int {
		return cmp.Compare(slices.Index(likeliestHeld, a.State), slices.Index(likeliestHeld, b.State))
	})

	isUncertain := len(attempts) > 1 || count < len(candidates)
	for _, s := range candidates {
		s.IsCounted = isUncertain
	}
	for _, s := range candidates[:min(count, len(candidates))] {
		if len(attempts) == 1 {
			s.addHolder(attempts[0])
		} else {
			s.Holders = append(s.Holders, oneOf(attempts))
		}
	}
}

// oneOf returns a holder such as "one of job 7 and job 8". It has an account only if all the attempts have the same.
func oneOf(attempts []*fleet.Attempt) Tenant {
	const maxNames = 8
	var names []string
	account := attempts[0].Account
	for _, a := range attempts {
		names = append(names, TenantOf(a).Name)
		if a.Account != account {
			account = ""
		}
	}
	return Tenant{Name: "one of " + words.List(names, maxNames), Account: textOrNil(account)}
}
