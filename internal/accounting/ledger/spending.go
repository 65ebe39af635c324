package ledger

import (
	"math/big"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
)

// The ways in which held time is spent. The rest of it is unknown.
const (
	spentStarting = iota
	spentActive
	spentIdle
	spentHung
	spentWays
)

// spending is how the held time of a cell was spent.
type spending struct {
	time   [spentWays]fleet.GPUTime
	bills  [spentWays]bill
	energy int64
}

func (c *cell) spending() *spending {
	if c.spent == nil {
		c.spent = &spending{energy: activity.NoEnergy}
	}
	return c.spent
}

func (s *spending) known() fleet.GPUTime {
	return s.time[spentActive].Plus(s.time[spentIdle]).Plus(s.time[spentHung])
}

// amount is some of a piece: the time held, and the time billed.
type amount struct{ held, billed fleet.GPUTime }

// piece is a hold on one node, over a span with one price and one period.
type piece struct {
	line         *cell // nil if the filter drops it
	rate         *tariff
	share, units fleet.Share // as held, and as billed
	running      fleet.Time
	detail       *detail
}

// detail is what few pieces have. Those of one attempt share it.
type detail struct {
	hung    cover
	suspect *suspect
}

func (p *piece) add(to *amount, share fleet.Share, length fleet.Millis) {
	held := share.For(length)
	if to.held.Add(held); p.units == p.share {
		to.billed.Add(held)
	} else if share == p.share {
		to.billed.Add(p.units.For(length))
	} else {
		to.billed.Add(fleet.Fraction{Num: int64(share), Den: int64(p.share)}.Of(p.units).For(length))
	}
}

func (p *piece) amountOf(share fleet.Share, span fleet.Span) (a amount) {
	p.add(&a, share, span.Length())
	return a
}

func (t *tally) spend(p *piece, way int, a amount) {
	if a != (amount{}) {
		for _, s := range [...]*spending{p.line.spending(), t.total.spending()} {
			s.time[way].Add(a.held)
			s.bills[way].add(p.rate, a.billed)
		}
	}
}

// site has the pieces on one node, until they are joined to its activity.
type site struct {
	claims []usage.Claim
	pieces []piece
	// devices counts those of one attempt, while its parts are made.
	devices uint16
}

func (t *tally) siteOf(node string) *site {
	key := fleet.HostKey(node)
	if t.sites[key] == nil {
		t.sites[key] = new(site)
	}
	return t.sites[key]
}

// claim files what the records alone say of a piece, and leaves the rest to join.
func (t *tally) claim(a *fleet.Attempt, p *part, span fleet.Span, pc piece) {
	if pc.line != nil {
		if a.Running > span.From {
			t.spend(&pc, spentStarting, pc.amountOf(p.share, span.Clip(fleet.Span{From: a.Start, To: a.Running})))
		}
		if pc.detail != nil {
			pc.detail.hung.each(span, func(span fleet.Span, hung portion) {
				if hung > 0 {
					t.spend(&pc, spentHung, pc.amountOf(hung.of(p.share), span))
				}
			})
		}
	}
	if t.Usage == nil || p.share == 0 || span.Empty() {
		return
	}
	c := usage.Claim{Span: span, Names: [2]usage.Name{usage.NameOf(a.ID)}, Share: p.share, Devices: p.devices, AllDevices: p.allDevices, NodeGPUs: p.nodeGPUs}
	if a.Source == fleet.SourceProcesses {
		c.Names[0] = usage.NameOf(a.Name)
	} else if a.Alias != "" {
		c.Names[1] = usage.NameOf(a.Alias)
	}
	p.site.claims, p.site.pieces = append(p.site.claims, c), append(p.site.pieces, pc)
}

// join sets the pieces against the activity of their nodes.
func (t *tally) join() error {
	window := t.Window
	if window.From == fleet.Forever { // no job has said what the window is
		window = t.remarks.asked
	}
	anywhere := t.siteOf("")
	gathering := usage.Gather(anywhere.claims)
	err := t.Usage(window, func(node string, days []*usage.Day) {
		drawn := false
		for _, day := range days {
			t.allEnergy, drawn = activity.AddEnergy(t.allEnergy, day.Energy(window)), drawn || len(day.Named)+len(day.Nameless) > 0
		}
		if gathering.Add(days); !drawn {
			return
		} else if s := t.sites[node]; s != nil && s != anywhere {
			t.joinSite(s, days)
		} else {
			t.remarks.jobless.add(node)
		}
	})
	t.joinSite(anywhere, gathering.Days())
	return err
}

type used struct {
	active, idle amount
	energy       int64
}

func (t *tally) joinSite(s *site, days []*usage.Day) {
	sums := t.sums[:0]
	for range s.claims {
		sums = append(sums, used{energy: activity.NoEnergy})
	}
	t.joiner.Join(days, s.claims, func(i int, use *usage.Use) {
		p, sum := &s.pieces[i], &sums[i]
		sum.energy, use.From = activity.AddEnergy(sum.energy, use.Energy), max(use.From, p.running)
		if p.detail == nil {
			p.add(&sum.active, use.Active, use.Length())
			p.add(&sum.idle, use.Idle, use.Length())
			return
		}
		if p.detail.suspect != nil && p.line != nil {
			p.detail.suspect.note(p, use)
		}
		// A hung GPU looks active, so that is the first to give way.
		p.detail.hung.each(use.Span, func(span fleet.Span, hung portion) {
			left := p.share - hung.of(p.share)
			p.add(&sum.active, max(0, use.Active-hung.of(p.share)), span.Length())
			p.add(&sum.idle, min(use.Idle, left), span.Length())
		})
	})
	for i := range sums {
		if p, sum := &s.pieces[i], &sums[i]; p.line != nil && *sum != (used{energy: activity.NoEnergy}) {
			t.spend(p, spentActive, sum.active)
			t.spend(p, spentIdle, sum.idle)
			for _, s := range [...]*spending{p.line.spending(), t.total.spending()} {
				s.energy = activity.AddEnergy(s.energy, sum.energy)
			}
		}
	}
	t.sums, s.claims, s.pieces = sums, nil, nil
}

// addSpending fills in how the time of c was spent.
func (t *tally) addSpending(f *Figures, c *cell) {
	s := c.spent
	if s == nil {
		s = &spending{energy: activity.NoEnergy}
	}
	running := c.held.Minus(s.time[spentStarting])
	known := s.known()
	f.Split = Split{
		Starting: s.time[spentStarting].Seconds(), Active: s.time[spentActive].Seconds(), Idle: s.time[spentIdle].Seconds(),
		Hung: s.time[spentHung].Seconds(), Unknown: running.Minus(known).Seconds(),
	}
	if f.Energy = kilowattHours(s.energy); !running.IsZero() {
		f.Coverage = new(percentOf(known, running))
	}
	if t.Prices == nil || !c.charged.known() {
		return
	} else if zero := t.Prices.Currency.Format(new(big.Int)); c.spent == nil {
		f.SplitCost = &SplitCost{zero, zero, zero, zero, *t.money(c.rounded)}
		return
	}
	amounts, rest := make([]*big.Int, spentWays, spentWays+1), new(big.Int).Set(c.amount)
	for way := range amounts {
		amounts[way] = s.bills[way].amount()
		rest.Sub(rest, amounts[way].Mul(amounts[way], t.growth))
	}
	units := t.Prices.Currency.Apportion(c.rounded, append(amounts, rest), t.chargeDenominator)
	f.SplitCost = &SplitCost{*t.money(units[0]), *t.money(units[1]), *t.money(units[2]), *t.money(units[3]), *t.money(units[4])}
}

func percentOf(part, whole fleet.GPUTime) string {
	if part.IsZero() {
		return "0.0"
	}
	tenths, units := pricing.Currency{Decimals: 1}, part.Units()
	return tenths.Format(tenths.Round(units.Mul(units, big.NewInt(100)), whole.Units()))
}

func kilowattHours(millijoules int64) *string {
	if millijoules == activity.NoEnergy {
		return nil
	}
	const perMilliwattHour = 3600
	return new(fleet.Share((millijoules + perMilliwattHour/2) / perMilliwattHour).String())
}
