package activity

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// Allocation is what a scheduler's records say that an attempt holds on one node.
type Allocation struct {
	Attempt *fleet.Attempt
	// Devices are GPUs or, with IsMIG, instances.
	Devices fleet.Share
	IsMIG   bool
}

// TenantOf describes a holder that only the scheduler's records name.
func TenantOf(a *fleet.Attempt) Tenant {
	name := a.Label()
	if a.Namespace == "" {
		name = "job " + name
	}
	return Tenant{Name: name, Job: new(a.Job()), RawID: &a.ID, Account: orNull(a.Account), User: orNull(a.User)}
}

// seat is a GPU or a MIG instance, while its holders are worked out.
type seat struct {
	*LiveUse
	// attempt is that of one of its holders, if any is known.
	attempt *fleet.Attempt
}

func (s *seat) give(a *fleet.Attempt) {
	s.Holders = append(s.Holders, TenantOf(a))
	s.attempt = cmp.Or(s.attempt, a)
}

func (s *seat) isHeldBy(a *fleet.Attempt) bool {
	return slices.ContainsFunc(s.Holders, func(t Tenant) bool { return t.RawID != nil && *t.RawID == a.ID })
}

// allocate gives holders to the devices of one node whose readings name none, as dcgm-exporter's often do not.
// It ignores the scheduler's GPU indexes, because Slurm may number a node's GPUs differently than the readings do.
func allocate(seats []*seat, allocations []Allocation) {
	var unplaced []*fleet.Attempt
	var wanted fleet.Share
	for _, allocation := range allocations {
		missing := allocation.Devices
		for _, s := range seats {
			if s.isHeldBy(allocation.Attempt) {
				missing -= fleet.OneGPU
			}
		}
		if missing > 0 {
			wanted += missing
			if !slices.Contains(unplaced, allocation.Attempt) {
				unplaced = append(unplaced, allocation.Attempt)
			}
		}
	}
	if wanted > 0 {
		allocateByCount(seats, unplaced, int((wanted+fleet.OneGPU-1)/fleet.OneGPU))
	}
}

// allocateByCount takes the busy devices to be the held ones, as the statement does. It never picks one of
// several jobs, since that could call the wrong one idle.
func allocateByCount(seats []*seat, attempts []*fleet.Attempt, count int) {
	nameless := slices.DeleteFunc(slices.Clone(seats), func(s *seat) bool { return len(s.Holders) > 0 })
	order := []string{Active.String(), Unknown.String(), Idle.String(), Gone.String()}
	slices.SortStableFunc(nameless, func(a, b *seat) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	for i, s := range nameless {
		s.IsCounted = len(attempts) > 1 || count < len(nameless)
		switch {
		case i >= count:
		case len(attempts) == 1:
			s.give(attempts[0])
		default:
			s.Holders = append(s.Holders, oneOf(attempts))
		}
	}
}

func oneOf(attempts []*fleet.Attempt) Tenant {
	var names []string
	account := attempts[0].Account
	for _, a := range attempts {
		names = append(names, TenantOf(a).Name)
		if a.Account != account {
			account = ""
		}
	}
	return Tenant{Name: "one of " + words.List(names, 8), Account: orNull(account)}
}
