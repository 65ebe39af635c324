package records

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// maxCachedFleets is small because each takes as much memory as the live fleet.
const maxCachedFleets = 3

// History gives billing the fleets that it compares: as they were when a month was closed, and as they
// are now under the account rules of a closed month. It caches the few that were used last.
type History struct {
	log store.EventReader
	// present is nil if no server has the books open.
	present *Service

	mutex  sync.Mutex
	recent []*cachedFleet // The one that was used last comes first.
}

type cachedFleet struct {
	// closing is nil for a fleet of the present.
	closing *billing.Closing
	rules   accounts.Rules
	fleet   *fleet.Fleet
	// replica is kept only for a fleet of the present, which has to follow the log.
	replica *replica
	// version is that of the live snapshot when a fleet of the present was settled.
	version int64
}

// NewHistory returns one that can only give the fleets of closed months.
func NewHistory(log store.EventReader) *History { return &History{log: log} }

// NewHistory returns one with an empty cache that can also give the present.
func (s *Service) NewHistory() *History { return &History{log: s.options.Store, present: s} }

// Facts returns the function through which billing asks for fleets.
func (h *History) Facts(ctx context.Context) billing.Facts {
	return func(closing *billing.Closing, rules accounts.Rules) (*fleet.Fleet, error) {
		if closing == nil {
			return h.presentUnder(ctx, rules)
		}
		return h.closedUnder(ctx, closing, rules)
	}
}

// AsClosed returns the fleet that a month was closed with.
func (h *History) AsClosed(ctx context.Context, closing *billing.Closing) (*fleet.Fleet, error) {
	return h.closedUnder(ctx, closing, closing.Terms.Accounts)
}

func (h *History) closedUnder(
	ctx context.Context, closing *billing.Closing, rules accounts.Rules,
) (*fleet.Fleet, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	cached := h.lookUp(closing, rules)
	if cached.fleet != nil {
		return cached.fleet, nil
	}

	if err := cached.replica.follow(ctx, closing.Pins.Position); err != nil {
		return nil, err
	}
	var unlogged fleet.Records
	for _, event := range closing.Pins.Events {
		if err := unlogged.Add(event, &cached.replica.interner); err != nil {
			return nil, err
		}
	}
	cached.fleet = cached.replica.settleWith(unlogged).WithFeeds(unlogged.Feeds, closing.At)
	cached.replica = nil
	return cached.fleet, nil
}

func (h *History) presentUnder(ctx context.Context, rules accounts.Rules) (*fleet.Fleet, error) {
	latest, err := h.present.Latest(ctx)
	if err != nil {
		return nil, err
	}
	if SameRules(rules, h.present.Accounts()) {
		return latest.Fleet, nil
	}

	h.mutex.Lock()
	defer h.mutex.Unlock()
	cached := h.lookUp(nil, rules)
	if cached.fleet != nil && cached.version == latest.Version && cached.replica.position >= latest.Position {
		return cached.fleet, nil
	}
	if err := cached.replica.follow(ctx, latest.Position); err != nil {
		return nil, err
	}
	settled := cached.replica.settleWith(latest.Derived)
	cached.fleet = settled.WithFeeds(latest.Fleet.Feeds, h.present.options.Clock.Now())
	cached.version = latest.Version
	return cached.fleet, nil
}

// lookUp returns the cache entry for a closing and some rules, which is empty if it is new.
func (h *History) lookUp(closing *billing.Closing, rules accounts.Rules) *cachedFleet {
	entry := &cachedFleet{closing: closing, rules: rules, replica: &replica{log: h.log, rules: rules}}
	index := slices.IndexFunc(h.recent, func(cached *cachedFleet) bool {
		return cached.closing == closing && SameRules(cached.rules, rules)
	})
	if index >= 0 {
		entry = h.recent[index]
		h.recent = slices.Delete(h.recent, index, index+1)
	}
	kept := min(len(h.recent), maxCachedFleets-1)
	h.recent = slices.Insert(h.recent[:kept], 0, entry)
	return entry
}

// SameRules reports whether two lists of account rules would be stored alike.
func SameRules(a, b accounts.Rules) bool {
	// The lists are copied so that nil and empty compare as equal. Plain values always marshal.
	textA, _ := json.Marshal(append(accounts.Rules{}, a...))
	textB, _ := json.Marshal(append(accounts.Rules{}, b...))
	return bytes.Equal(textA, textB)
}
