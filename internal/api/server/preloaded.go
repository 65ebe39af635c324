package server

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Preloaded is the events as a standby has read them, so that it need not read them all when it
// takes over. It is not safe for concurrent use, and serves one Server.
type Preloaded struct{ replica replica }

// NewPreloaded has read nothing yet.
func NewPreloaded(log store.ReadOnlyBooks, rules accounts.Rules) *Preloaded {
	return &Preloaded{replica{books: log, rules: rules}}
}

// CatchUp stops where the recorder is, since that must see the fleet as it was there.
func (p *Preloaded) CatchUp(ctx context.Context) error {
	recorded, err := loadRecording(ctx, p.replica.books)
	if err != nil {
		return err
	} else if passes := recorded.passes(); len(passes) > 0 {
		return p.replica.follow(ctx, passes[0].Position)
	}
	return p.replica.follow(ctx, math.MaxInt64)
}

// adopt goes on from what was preloaded, unless that is past a pin, or the books have since been
// restored to an earlier state.
func (r *records) adopt(ctx context.Context, p *Preloaded) {
	if p == nil || slices.ContainsFunc(r.pins, func(pin int64) bool { return pin < p.replica.position }) {
		return
	}
	err := r.books.Events(ctx, fleet.AllAccounts(), p.replica.position-1, func(entry store.Entry) error {
		if reflect.DeepEqual(entry, p.replica.last) {
			return errFarEnough
		}
		return errors.New("it is another log")
	})
	if errors.Is(err, errFarEnough) {
		p.replica.books = r.books
		r.replica, p.replica = p.replica, replica{}
	}
}
