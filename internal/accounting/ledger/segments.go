package ledger

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Segment is a part of a window that has its own records and terms, as a closed month does.
type Segment struct {
	Fleet *fleet.Fleet
	Query Query
}

// DrawSegments is Draw for a window that is cut into segments, in order. Its amounts are the sums of
// theirs, as they were rounded. Counts of jobs and waits do not add up, and so are those of f.
func DrawSegments(f *fleet.Fleet, q Query, segments []Segment) (*Statement, error) {
	draw := func(f *fleet.Fleet, q Query) (*Statement, error) {
		q.Offset, q.Limit = 0, 0
		return Draw(f, q)
	}
	whole, err := draw(f, q)
	if err != nil {
		return nil, err
	}

	sum := &statementSum{places: map[string]int{}, decimals: q.Prices.Currency.Decimals}
	for _, segment := range segments {
		if segment.Query.Window.Empty() {
			continue
		}
		part, err := draw(segment.Fleet, segment.Query)
		if err != nil {
			return nil, err
		}
		if len(part.Lines) > 0 || !isNothing(part.Total.Split.Capacity) {
			sum.add(part)
		}
	}
	if sum.Statement == nil {
		return Draw(f, q)
	}
	sum.finish(whole, q)
	return sum.Statement, nil
}

type statementSum struct {
	*Statement
	places   map[string]int // of the lines, by key
	decimals int            // of money
}

func keyOf(line *Line, by []Key) string {
	var key strings.Builder
	for _, name := range by {
		if name == Job && line.Job != nil {
			fmt.Fprintf(&key, "%q%q", line.Job.RawID, *cmp.Or(line.Job.Cluster, new("")))
		} else {
			fmt.Fprintf(&key, "%q", fleet.Fold(*cmp.Or(line.Key[name], new(""))))
		}
	}
	return key.String()
}

func (s *statementSum) add(part *Statement) {
	if s.Statement == nil {
		s.Statement = part
		for i := range part.Lines {
			s.places[keyOf(&part.Lines[i], part.By)] = i
		}
		return
	}
	s.To = part.To
	for i := range part.Lines {
		line := &part.Lines[i]
		if at, isKnown := s.places[keyOf(line, s.By)]; isKnown {
			s.addFigures(&s.Lines[at].Figures, &line.Figures)
			s.Lines[at].Job = cmp.Or(line.Job, s.Lines[at].Job)
		} else {
			s.places[keyOf(line, s.By)] = len(s.Lines)
			s.Lines = append(s.Lines, *line)
		}
	}
	total := &s.Total
	s.addFigures(&total.Figures, &part.Total.Figures)
	total.Spread = total.Spread || part.Total.Spread
	total.UnallocatedCost = sumKnown(total.UnallocatedCost, part.Total.UnallocatedCost, s.decimals)
	total.UnheldHardwareCost = sumKnown(total.UnheldHardwareCost, part.Total.UnheldHardwareCost, s.decimals)
	total.AllEnergy = sumKnown(total.AllEnergy, part.Total.AllEnergy, anyDecimals)
	s.addRates(part.Rates)
	s.addGaps(part.Unpriced)
}

func (s *statementSum) addFigures(sum, more *Figures) {
	sum.Jobs += more.Jobs
	sum.Attempts += more.Attempts
	addTo(&sum.GPUSeconds, more.GPUSeconds, anyDecimals)
	addTo(&sum.UnpricedGPUSeconds, more.UnpricedGPUSeconds, anyDecimals)
	addTo(&sum.EstimatedGPUSeconds, more.EstimatedGPUSeconds, anyDecimals)
	sum.Cost = sumKnown(sum.Cost, more.Cost, s.decimals)
	sum.CostPrecise = sumKnown(sum.CostPrecise, more.CostPrecise, anyDecimals)
	sum.HardwareCost = sumKnown(sum.HardwareCost, more.HardwareCost, s.decimals)
	sum.Energy = sumKnown(sum.Energy, more.Energy, anyDecimals)
	if sum.HardwareCost != nil && sum.Cost != nil {
		sum.Unrecovered = new(spell(new(big.Rat).Sub(decimal(*sum.HardwareCost), decimal(*sum.Cost)), s.decimals))
	}

	split, other := &sum.Split, &more.Split
	split.Capacity = sumOfBoth(split.Capacity, other.Capacity)
	split.Oversold = sumOfBoth(split.Oversold, other.Oversold)
	split.Unavailable = sumOfBoth(split.Unavailable, other.Unavailable)
	split.Unallocated = sumOfBoth(split.Unallocated, other.Unallocated)
	addTo(&split.Starting, other.Starting, anyDecimals)
	addTo(&split.Active, other.Active, anyDecimals)
	addTo(&split.Idle, other.Idle, anyDecimals)
	addTo(&split.Hung, other.Hung, anyDecimals)
	addTo(&split.Unknown, other.Unknown, anyDecimals)
	if running := new(big.Rat).Sub(decimal(sum.GPUSeconds), decimal(split.Starting)); running.Sign() > 0 {
		sum.Coverage = new(percent(new(big.Rat).Sub(running, decimal(split.Unknown)), running))
	}

	if sum.SplitCost == nil || more.SplitCost == nil {
		sum.SplitCost = cmp.Or(sum.SplitCost, more.SplitCost)
		return
	}
	addTo(&sum.SplitCost.Starting, more.SplitCost.Starting, s.decimals)
	addTo(&sum.SplitCost.Active, more.SplitCost.Active, s.decimals)
	addTo(&sum.SplitCost.Idle, more.SplitCost.Idle, s.decimals)
	addTo(&sum.SplitCost.Hung, more.SplitCost.Hung, s.decimals)
	addTo(&sum.SplitCost.Unknown, more.SplitCost.Unknown, s.decimals)
}

func (s *statementSum) addRates(rates []Rate) {
	for _, rate := range rates {
		at := slices.IndexFunc(s.Rates, func(r Rate) bool {
			return r.Model == rate.Model && r.Slice == rate.Slice && r.Pool == rate.Pool && r.QoS == rate.QoS &&
				r.PerHour == rate.PerHour && r.Per == rate.Per && equalText(r.From, rate.From)
		})
		if at < 0 {
			s.Rates = append(s.Rates, rate)
			continue
		}
		addTo(&s.Rates[at].GPUSeconds, rate.GPUSeconds, anyDecimals)
		addTo(&s.Rates[at].CostPrecise, rate.CostPrecise, anyDecimals)
	}
}

func (s *statementSum) addGaps(gaps []Gap) {
	for _, gap := range gaps {
		at := slices.IndexFunc(s.Unpriced, func(g Gap) bool {
			return equalText(g.Model, gap.Model) && equalText(g.Pool, gap.Pool) && equalText(g.QoS, gap.QoS) && equalText(g.Reason, gap.Reason)
		})
		if at < 0 {
			s.Unpriced = append(s.Unpriced, gap)
		} else {
			addTo(&s.Unpriced[at].GPUSeconds, gap.GPUSeconds, anyDecimals)
		}
	}
}

// finish takes what does not add up from the statement of the whole window, and orders and pages the lines.
func (s *statementSum) finish(whole *Statement, q Query) {
	takeCounts := func(into, from *Figures) {
		if into.GPUSeconds == from.GPUSeconds {
			into.Jobs, into.Attempts = from.Jobs, from.Attempts
		}
		into.Wait, into.Blocked = from.Wait, from.Blocked
	}
	for i := range whole.Lines {
		if at, isKnown := s.places[keyOf(&whole.Lines[i], s.By)]; isKnown {
			takeCounts(&s.Lines[at].Figures, &whole.Lines[i].Figures)
		}
	}
	takeCounts(&s.Total.Figures, &whole.Total.Figures)
	s.Total.NeverStarted = whole.Total.NeverStarted
	s.Warnings = whole.Warnings
	if q.Window.From.Known() || !q.Scope.All() {
		s.From = whole.From
	}
	if q.Window.To != fleet.Forever || !q.Scope.All() {
		s.To = whole.To
	}

	for i := range s.Lines {
		s.Lines[i].Percent = percent(decimal(s.Lines[i].GPUSeconds), decimal(s.Total.GPUSeconds))
	}
	slices.SortStableFunc(s.Lines, s.compareLines)
	s.LineCount = len(s.Lines)
	s.Lines = s.Lines[min(q.Offset, len(s.Lines)):]
	if q.Limit > 0 {
		s.Lines = s.Lines[:min(q.Limit, len(s.Lines))]
	}
}

// compareLines orders them as rank does cells.
func (s *statementSum) compareLines(a, b Line) int {
	switch {
	case a.Unallocated:
		return 1
	case b.Unallocated:
		return -1
	case len(s.By) > 0 && s.By[0].ofCalendar() && !equalText(a.Key[s.By[0]], b.Key[s.By[0]]):
		return cmp.Compare(*a.Key[s.By[0]], *b.Key[s.By[0]])
	}
	nothing := new("0")
	return cmp.Or(decimal(*cmp.Or(b.Cost, nothing)).Cmp(decimal(*cmp.Or(a.Cost, nothing))), decimal(b.GPUSeconds).Cmp(decimal(a.GPUSeconds)))
}

// anyDecimals spells a number with as many as it needs.
const anyDecimals = -1

// decimal reads one that the ledger wrote.
func decimal(text string) *big.Rat {
	value, _ := new(big.Rat).SetString(text)
	return value
}

func spell(value *big.Rat, decimals int) string {
	if decimals == anyDecimals {
		return pricing.Precise(value.Num(), value.Denom())
	}
	return value.FloatString(decimals)
}

func addTo(sum *string, more string, decimals int) {
	*sum = spell(new(big.Rat).Add(decimal(*sum), decimal(more)), decimals)
}

// sumKnown adds those that are known.
func sumKnown(a, b *string, decimals int) *string {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := *a
	addTo(&sum, *b, decimals)
	return &sum
}

// sumOfBoth is not known unless both are.
func sumOfBoth(a, b *string) *string {
	if a == nil || b == nil {
		return nil
	}
	return sumKnown(a, b, anyDecimals)
}

func percent(part, whole *big.Rat) string {
	if whole.Sign() == 0 {
		return "0.0"
	}
	ratio := new(big.Rat).Quo(part, whole)
	return ratio.Mul(ratio, big.NewRat(100, 1)).FloatString(1)
}

func isNothing(seconds *string) bool { return seconds == nil || *seconds == "0" }

func equalText(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }
