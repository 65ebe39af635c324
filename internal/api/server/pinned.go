package server

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// pasts has the records as closed periods pin them, and as they are now under the account rules
// of closed periods. Each takes as much memory as the live ones, so few are kept.
type pasts struct {
	mutex  sync.Mutex
	recent []*past // the latest used first
}

const mostPasts = 3

type past struct {
	closing *billing.Closing // nil is now
	rules   string
	fleet   *fleet.Fleet
	replica *replica // of one that is now
	version int64    // of the live records, when it was settled
}

func spellRules(rules accounts.Rules) string {
	text, _ := json.Marshal(append(accounts.Rules{}, rules...)) // plain values
	return string(text)
}

func (p *pasts) use(wanted *past) *past {
	if at := slices.IndexFunc(p.recent, func(kept *past) bool { return kept.closing == wanted.closing && kept.rules == wanted.rules }); at >= 0 {
		wanted = p.recent[at]
		p.recent = slices.Delete(p.recent, at, at+1)
	}
	p.recent = slices.Insert(p.recent[:min(len(p.recent), mostPasts-1)], 0, wanted)
	return wanted
}

// facts reads under ctx, and keeps what it read in kept.
func (s *Server) facts(ctx context.Context, kept *pasts) billing.Facts {
	return func(c *billing.Closing, rules accounts.Rules) (_ *fleet.Fleet, err error) {
		var now *snapshot
		if c == nil {
			if now, err = s.records.latest(ctx); err != nil {
				return nil, err
			} else if spellRules(rules) == spellRules(s.Accounts) {
				return now.fleet, nil
			}
		}
		kept.mutex.Lock()
		defer kept.mutex.Unlock()
		p := kept.use(&past{closing: c, rules: spellRules(rules), replica: &replica{books: s.Books, rules: rules}})
		switch {
		case c != nil && p.fleet == nil:
			if p.fleet, err = p.replica.asPinned(ctx, c); err == nil {
				p.replica = nil
			}
		case c == nil && (p.fleet == nil || p.version != now.version || p.replica.position < now.position):
			if err = p.replica.follow(ctx, now.position); err == nil {
				p.fleet, p.version = p.replica.settledWith(now.derived).WithFeeds(now.fleet.Feeds, s.now()), now.version
			}
		}
		return p.fleet, err
	}
}

func (r *replica) asPinned(ctx context.Context, c *billing.Closing) (*fleet.Fleet, error) {
	var unlogged fleet.Records
	err := r.follow(ctx, c.Pins.Position)
	for i := 0; i < len(c.Pins.Events) && err == nil; i++ {
		err = unlogged.Add(c.Pins.Events[i], &r.shared)
	}
	if err != nil {
		return nil, err
	}
	return r.settledWith(unlogged).WithFeeds(unlogged.Feeds, c.At), nil
}

const usagePrefix = "usage/"

// pinUsage files each node's days under their digest. Those of a closing that fails do no harm.
func (s *Server) pinUsage(ctx context.Context, window fleet.Span) (map[string]string, error) {
	digests := map[string]string{}
	var failed error
	err := s.usage.Source(ctx)(window, func(node string, days []*usage.Day) {
		var encoded bytes.Buffer
		if failed == nil {
			failed = gob.NewEncoder(&encoded).Encode(days)
		}
		if packed := s2.Encode(nil, encoded.Bytes()); failed == nil {
			digests[node] = billing.DigestOf(packed)
			_, failed = s.Books.File(ctx, usagePrefix+digests[node], packed)
		}
	})
	if err == nil {
		err = failed
	}
	return digests, err
}

func pinnedUsage(ctx context.Context, books store.Books, c *billing.Closing) usage.Source {
	return func(window fleet.Span, visit func(string, []*usage.Day)) error {
		for _, node := range slices.Sorted(maps.Keys(c.Pins.Usage)) {
			var days []*usage.Day
			digest := c.Pins.Usage[node]
			err := books.Filed(ctx, usagePrefix+digest, func(_ string, packed []byte) error {
				if billing.DigestOf(packed) != digest {
					return nil // it is as good as missing
				}
				encoded, err := s2.Decode(nil, packed)
				if err != nil {
					return err
				}
				return gob.NewDecoder(bytes.NewReader(encoded)).Decode(&days)
			})
			if err != nil {
				return err
			} else if days == nil {
				return fmt.Errorf("the activity of %q that %s was closed with is missing or damaged", node, c.Month)
			}
			if days = slices.DeleteFunc(days, func(d *usage.Day) bool { return d.Span().Clip(window).Empty() }); len(days) > 0 {
				visit(node, days)
			}
		}
		return nil
	}
}

// closingFor returns the closed period that a request names or lies in, if any.
func (s *Server) closingFor(request ledger.Request, q *ledger.Query) *billing.Closing {
	for _, c := range s.periods.current().Closings {
		named := request.Month != "" && q.Window.From.In(q.Zone).Format(billing.MonthLayout) == c.Month
		if !request.Live && (named || c.From <= q.Window.From && q.Window.To <= c.To) {
			return c
		}
	}
	return nil
}

// fillClosed gives w what its period was closed with, apart from what the request asks otherwise.
func (s *Server) fillClosed(ctx context.Context, w *work, in *Selection, request ledger.Request) error {
	c, q := w.closing, &w.query
	closed, err := c.Query(c.At)
	if err != nil {
		return err
	}
	if request.Month != "" {
		if q.Window != closed.Window {
			w.warnings = append(w.warnings, fmt.Sprintf("%s was closed in the zone %s, and is shown in that.", c.Month, c.Terms.Zone))
		}
		q.Window, q.Zone = closed.Window, closed.Zone
		if !request.UntilSeen {
			q.OpenUntil = closed.OpenUntil
		}
	}
	if in.Rate+in.Prices == "" {
		q.Prices = closed.Prices
	}
	q.Now, w.rules, q.Spread, q.Usage = c.At, c.Terms.Findings, q.Spread || closed.Spread && !q.Unallocated, pinnedUsage(ctx, s.Books, c)
	if q.Scope.All() {
		w.warnings = append(w.warnings, c.Notes...)
	}
	w.fleet, err = s.facts(ctx, &s.periods.pasts)(c, c.Terms.Accounts)
	return err
}
