package records

import (
	"context"
	"reflect"
	"slices"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Preloaded is the log as a standby has read it, so that the standby need not read it all when it
// takes over. It is not safe for concurrent use, and only one Service can adopt it.
type Preloaded struct{ replica replica }

// NewPreloaded returns one that has read nothing yet.
func NewPreloaded(log store.EventReader, rules accounts.Rules) *Preloaded {
	return &Preloaded{replica: replica{log: log, rules: rules}}
}

// CatchUp reads what is new in the log. It stops at the first of the checkpoints, if there are any,
// because the Service will have to see the fleet as it was there.
func (p *Preloaded) CatchUp(ctx context.Context, checkpoints []int64) error {
	if len(checkpoints) > 0 {
		return p.replica.follow(ctx, checkpoints[0])
	}
	return p.replica.follow(ctx, endOfLog)
}

// adopt goes on from what was preloaded, unless that is past a checkpoint, or the books have since
// been restored to an earlier state.
func (s *Service) adopt(ctx context.Context, preloaded *Preloaded) {
	if preloaded == nil {
		return
	}
	if len(s.checkpointsAhead) > 0 && slices.Min(s.checkpointsAhead) < preloaded.replica.position {
		return
	}
	if !logHas(ctx, s.options.Store, preloaded.replica.position, preloaded.replica.lastEntry) {
		return
	}
	s.replica = preloaded.replica
	s.replica.log = s.options.Store
	preloaded.replica = replica{}
}

// logHas reports whether the log has a given entry at a position.
func logHas(ctx context.Context, log store.EventReader, position int64, wanted store.Entry) bool {
	isSame := false
	// If the log cannot be read, nothing is adopted, and the first real reading reports why.
	_ = log.Events(ctx, fleet.AllAccounts(), position-1, func(entry store.Entry) error {
		isSame = reflect.DeepEqual(entry, wanted)
		return errStop
	})
	return isSame
}
