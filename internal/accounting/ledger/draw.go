package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Draw draws up the statement that q asks for. Its errors are ErrTooManyLines and those of q.Usage.
func Draw(f *fleet.Fleet, q Query) (*Statement, error) {
	statement, _, err := newTally(f, q).draw()
	return statement, err
}

// draw also returns the cell behind each line.
func (t *tally) draw() (*Statement, []*cell, error) {
	if err := t.run(); err != nil {
		return nil, nil, err
	}
	cells := t.dropUnbalancedTerms(t.lines.sorted())
	if t.Prices != nil {
		t.denominator = commonDenominator(t.rates, t.costs, t.idleCosts)
		t.round(cells)
	}
	var unheldHardware *big.Int
	if t.hasCosts {
		unheldHardware = t.roundHardware(cells)
	}
	if t.lines.byJob {
		t.tellJobsApart(cells)
	}
	t.rank(cells)

	s := &Statement{
		Zone: t.Zone.String(), By: t.By, LineCount: len(cells), Lines: []Line{}, Problems: []fleet.Problem{},
		Total: Total{Figures: t.figures(&t.total), NeverStarted: t.remarks.neverStarted, Spread: t.remarks.spread},
		Rates: t.ratesApplied(), Unpriced: t.unpricedKinds(),
	}
	s.From, s.To = t.shownWindow()
	if s.Total.HardwareCost != nil {
		s.Total.UnheldHardwareCost = t.money(unheldHardware)
	}
	if t.Prices != nil {
		s.Currency = &t.Prices.Currency.Code
		if t.total.terms != nil && t.capacity.keptIdle.known() {
			s.Total.UnallocatedCost = t.money(t.Prices.Currency.Round(t.capacity.keptIdle.amount(), t.denominator))
		}
	}
	if t.filter == nil {
		s.Total.AllEnergy = kilowattHours(t.allEnergy)
	}
	s.Warnings = t.warnings(s)
	s.Doubts = t.doubts(s)

	cells = cells[min(t.Offset, len(cells)):]
	if t.Limit > 0 {
		cells = cells[:min(t.Limit, len(cells))]
	}
	s.Lines = slices.Grow(s.Lines, len(cells))
	for _, c := range cells {
		s.Lines = append(s.Lines, t.line(c))
	}
	if t.Unallocated && s.Total.UnallocatedCost != nil {
		t.addUnallocatedLine(s, unheldHardware)
	}
	return s, cells, nil
}

// addUnallocatedLine puts it after the last line, and its cost in the total.
func (t *tally) addUnallocatedLine(s *Statement, hardware *big.Int) {
	amount := t.capacity.keptIdle.amount()
	line := Line{Key: map[Key]*string{}, Figures: t.figures(&cell{amount: amount, rounded: t.Prices.Currency.Round(amount, t.denominator), roundedHardware: new(big.Int)}), Percent: "0.0", Unallocated: true}
	line.SplitCost, line.HardwareCost, line.Unrecovered = nil, nil, nil
	if s.Total.HardwareCost != nil {
		line.HardwareCost = t.money(hardware)
		line.Unrecovered = t.money(new(big.Int).Sub(hardware, t.Prices.Currency.Round(amount, t.denominator)))
		s.Total.UnheldHardwareCost = t.money(new(big.Int))
	}
	for _, key := range t.By {
		line.Key[key] = new("(unallocated)")
	}
	rounded := new(big.Int).Add(t.total.rounded, t.Prices.Currency.Round(amount, t.denominator))
	s.Total.Cost, s.Total.CostPrecise = t.money(rounded), new(pricing.Precise(amount.Add(amount, t.total.amount), t.denominator))
	if s.Total.Unrecovered != nil {
		s.Total.Unrecovered = t.money(rounded.Sub(t.total.roundedHardware, rounded))
	}
	if t.Offset <= s.LineCount && (t.Limit == 0 || len(s.Lines) < t.Limit) {
		s.Lines = append(s.Lines, line)
	}
	s.LineCount++
}

// shownWindow is the window, except that a reader limited to some accounts is
// not told when the jobs of others began and ended.
func (t *tally) shownWindow() (from, to *string) {
	window := t.Window
	if !t.Scope.All() {
		window = t.remarks.asked
	} else if t.remarks.asked.To != fleet.Forever {
		window.To = t.remarks.asked.To
	}
	return t.timeOrNull(window.From), t.timeOrNull(window.To)
}

func (t *tally) timeOrNull(at fleet.Time) *string {
	if !at.Known() || at == fleet.Forever {
		return nil
	}
	return new(at.Format(t.Zone))
}

// dropUnbalancedTerms keeps capacity terms only where they sum. A node in two
// partitions, or a job on no named node, belongs to no one line.
func (t *tally) dropUnbalancedTerms(cells []*cell) []*cell {
	if t.capacity == nil || !t.capacity.inTotal {
		return cells
	}
	if !t.total.balanced() {
		t.total.terms = nil
	}
	unbalanced := func(c *cell) bool { return !c.balanced() }
	if !t.capacity.onLines || t.total.terms != nil && !slices.ContainsFunc(cells, unbalanced) {
		return cells
	}
	t.remarks.indivisible = true
	for _, c := range cells {
		c.terms = nil
	}
	return slices.DeleteFunc(cells, func(c *cell) bool { return c.jobCount == 0 })
}

// tellJobsApart adds to the names of jobs that share one: pods made again,
// ids that came round, and clusters that count alike.
func (t *tally) tellJobsApart(cells []*cell) {
	at := slices.Index(t.By, Job)
	holders := make(map[string]*fleet.Attempt, len(cells))
	shared := map[string]bool{}
	for _, c := range cells {
		if first, ok := holders[c.values[at]]; ok && first != c.attempts[0] {
			shared[c.values[at]] = true
		}
		holders[c.values[at]] = c.attempts[0]
	}
	for _, c := range cells {
		switch first := c.attempts[0]; {
		case !shared[c.values[at]]:
		case first.Source != fleet.SourceSlurm && first.Alias != "":
			c.values[at] += " (" + first.JobID() + ")"
		case len(t.fleet.Clusters) > 1 && first.Cluster != "":
			c.values[at] += fmt.Sprintf(" (%s, %s)", first.Cluster, t.firstSeen(first))
		default:
			c.values[at] += " (" + t.firstSeen(first) + ")"
		}
	}
}

func (t *tally) firstSeen(a *fleet.Attempt) string {
	return *cmp.Or(t.timeOrNull(a.Submit), t.timeOrNull(a.Start), new("never started"))
}

// rank orders cells by date if that is their first key, then dearest first.
func (t *tally) rank(cells []*cell) {
	byDate := len(t.By) > 0 && t.By[0].ofCalendar()
	for i, c := range cells {
		c.order = i
	}
	slices.SortFunc(cells, func(a, b *cell) int {
		if byDate && a.values[0] != b.values[0] {
			return cmp.Compare(a.values[0], b.values[0])
		}
		if t.Prices != nil {
			if order := b.rounded.Cmp(a.rounded); order != 0 {
				return order
			}
		}
		return cmp.Or(b.held.Compare(a.held), a.order-b.order)
	})
}

func (t *tally) line(c *cell) Line {
	line := Line{Key: make(map[Key]*string, len(t.By)), Figures: t.figures(c), Percent: percentOf(c.held, t.total.held)}
	for i, key := range t.By {
		line.Key[key] = orNull(c.values[i])
	}
	if t.lines.byJob {
		line.Job = new(nameOf(t.fleet, c.attempts))
	}
	return line
}

func nameOf(f *fleet.Fleet, attempts []*fleet.Attempt) JobName {
	a := fleet.Current(attempts)
	name := JobName{
		ID: a.Job(), RawID: a.JobID(), Cluster: orNull(f.ClusterOf(a.Cluster)), Name: orNull(a.JobName()),
		Account: orNull(a.Account), User: orNull(a.User), State: orNull(a.State),
		Runaway: slices.ContainsFunc(attempts, (*fleet.Attempt).Runaway),
	}
	if a.Grouped() {
		name.Kind = orNull(a.Course.Group.Kind)
	}
	return name
}

func (t *tally) figures(c *cell) Figures {
	f := Figures{
		Jobs: c.jobCount, Attempts: c.attemptCount, GPUSeconds: c.held.Seconds(),
		UnpricedGPUSeconds: c.charged.unpriced.Seconds(), EstimatedGPUSeconds: c.estimated.Seconds(), Wait: waitOver(c.waits), Blocked: waitOver(c.blocked),
	}
	t.addSpending(&f, c)
	if terms := c.terms; terms != nil {
		f.Split.Capacity, f.Split.Oversold = new(terms.capacity.Seconds()), new(terms.oversold.Seconds())
		f.Split.Unavailable, f.Split.Unallocated = new(terms.unavailable.Seconds()), new(terms.unallocated.Seconds())
	}
	if t.Prices != nil && c.charged.known() {
		f.Cost, f.CostPrecise = t.money(c.rounded), new(pricing.Precise(c.amount, t.chargeDenominator))
	}
	if t.hasCosts && c.hardwareBill().known() {
		f.HardwareCost = t.money(c.roundedHardware)
		if f.Cost != nil {
			f.Unrecovered = t.money(new(big.Int).Sub(c.roundedHardware, c.rounded))
		}
	}
	return f
}

func (t *tally) money(units *big.Int) *string { return new(t.Prices.Currency.Format(units)) }

func (t *tally) ratesApplied() []Rate {
	keys := slices.SortedFunc(maps.Keys(t.rates.all), func(a, b tariffKey) int {
		return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Slice, b.Slice), cmp.Compare(a.Pool, b.Pool),
			cmp.Compare(a.QoS, b.QoS), cmp.Compare(a.from, b.from), cmp.Compare(a.perHour, b.perHour))
	})
	rates := []Rate{}
	for _, key := range keys {
		used := t.rates.all[key]
		if used.billed.IsZero() {
			continue
		}
		per := "gpu"
		if used.Formula {
			per = "claim"
		} else if used.PerUnit {
			per = "slice"
		}
		rates = append(rates, Rate{
			Model: key.Model, Slice: key.Slice, Pool: key.Pool, QoS: key.QoS, From: t.timeOrNull(key.from),
			PerHour: t.Prices.Currency.Price(used.PerHour), Per: per, GPUSeconds: used.held.Seconds(),
			CostPrecise: pricing.Precise(new(big.Int).Mul(used.billed.Units(), used.weight), t.denominator),
		})
	}
	return rates
}

func (t *tally) unpricedKinds() []Gap {
	gaps := []Gap{}
	for _, kind := range slices.SortedFunc(maps.Keys(t.gaps), func(a, b gapKind) int { return slices.Compare(a[:], b[:]) }) {
		if held := t.gaps[kind]; !held.IsZero() {
			gaps = append(gaps, Gap{orNull(kind[0]), orNull(kind[1]), orNull(kind[2]), orNull(kind[3]), held.Seconds()})
		}
	}
	return gaps
}
