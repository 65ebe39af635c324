package ledger

import (
	"cmp"
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Draw draws up the statement that q asks for. Its errors are ErrTooManyLines and those of q.Usage.
func Draw(f *fleet.Fleet, q Query) (*Statement, error) {
	t := newTally(f, q)
	t.includeCapacity()
	statement, _, err := draw(t)
	return statement, err
}

// DrawWithoutCapacity is Draw for held time alone. The node lists still say what model and size
// each hold has.
func DrawWithoutCapacity(f *fleet.Fleet, q Query) (*Statement, error) {
	statement, _, err := draw(newTally(f, q))
	return statement, err
}

// DrawByJob draws up a statement with a line for each job, and also returns the attempts of the job
// on each line. Jobs that were submitted in the window and never started get a line too, as do those
// that still wait from before it. It ignores q.By and q.Unallocated.
func DrawByJob(f *fleet.Fleet, q Query) (*Statement, [][]*fleet.Attempt, error) {
	q.By = []Key{Job}
	q.Unallocated = false
	t := newTally(f, q)
	t.includeCapacity()
	t.includeQueued()
	statement, cells, err := draw(t)
	if err != nil {
		return nil, nil, err
	}
	attempts := make([][]*fleet.Attempt, len(cells))
	for i, c := range cells {
		attempts[i] = c.attempts
	}
	return statement, attempts, nil
}

// draw runs a tally and writes out its statement. It also returns the cell behind each line.
func draw(t *tally) (*Statement, []*cell, error) {
	if err := t.run(); err != nil {
		return nil, nil, err
	}
	q := t.stream.Query
	cells := t.sheet.lines.sorted()
	if t.capacity != nil {
		cells = t.capacity.dropUnbalanced(cells)
	}
	w := &statementWriter{tally: t, frame: t.stream.Frame}
	if q.Prices != nil {
		w.rounding = roundAmounts(t, cells)
	}
	if t.sheet.lines.byJob {
		tellJobsApart(cells, w.frame)
	}
	rankLines(cells, q)

	s := w.header()
	s.LineCount = len(cells)
	cells = Page(cells, q)
	s.Lines = make([]Line, len(cells))
	for i, c := range cells {
		s.Lines[i] = w.line(c)
	}
	if q.Unallocated && s.Total.UnallocatedCost != nil {
		w.addUnallocatedLine(s)
	}
	return s, cells, nil
}

// statementWriter spells out a finished tally.
type statementWriter struct {
	tally    *tally
	frame    *Frame
	rounding *rounding // nil if there are no prices
}

// header returns the statement without its lines.
func (w *statementWriter) header() *Statement {
	s := &Statement{
		Zone:     w.frame.Query.Zone.String(),
		By:       w.frame.Query.By,
		Currency: w.frame.Currency(),
		Total:    w.total(),
		Rates:    w.ratesApplied(),
		Unpriced: w.unpricedTime(),
		Problems: []fleet.Problem{},
	}
	s.From, s.To = w.frame.ShownWindow()
	s.Warnings = warningsOf(w.tally, s)
	s.Doubts = doubtsOf(w.tally, s)
	return s
}

func (w *statementWriter) total() Total {
	t := w.tally
	total := Total{Figures: figuresOf(&t.sheet.total, w.rounding), NeverStarted: t.neverStarted}
	if !t.stream.Filtered() {
		total.AllEnergy = kilowattHours(t.meter.allEnergy)
	}
	r := w.rounding
	if r == nil {
		return total
	}
	total.Spread = r.isSpread()
	if total.HardwareCost != nil {
		total.UnheldHardwareCost = r.format(r.unheldHardware)
	}
	if t.sheet.total.terms != nil && t.capacity.keptUnallocated.Known() {
		total.UnallocatedCost = r.format(r.round(t.capacity.keptUnallocated.Amount()))
	}
	return total
}

func (w *statementWriter) line(c *cell) Line {
	sheet := w.tally.sheet
	line := Line{
		Key:     make(map[Key]*string, len(c.values)),
		Figures: figuresOf(c, w.rounding),
		Percent: Percent(c.held, sheet.total.held),
	}
	for i, key := range sheet.lines.keys {
		line.Key[key] = OrNull(c.values[i])
	}
	if sheet.lines.byJob {
		line.Job = new(NameOf(w.frame.Fleet, c.attempts))
		line.Submitted = firstSubmission(c.attempts)
	}
	return line
}

// addUnallocatedLine gives the cost of unallocated GPUs a line after the last, and adds it to the total.
func (w *statementWriter) addUnallocatedLine(s *Statement) {
	r := w.rounding
	q := w.frame.Query
	amount := w.tally.capacity.keptUnallocated.Amount()
	rounded := r.round(amount)

	line := Line{
		Key:         map[Key]*string{},
		Figures:     figuresOf(&cell{amount: amount, rounded: rounded}, r),
		Percent:     "0.0",
		Unallocated: true,
	}
	line.SplitCost = nil // nobody held this time, so it was spent in no way
	for _, key := range q.By {
		line.Key[key] = new("(unallocated)")
	}
	if s.Total.HardwareCost != nil {
		line.HardwareCost = r.format(r.unheldHardware)
		line.Unrecovered = r.format(new(big.Int).Sub(r.unheldHardware, rounded))
		s.Total.UnheldHardwareCost = r.format(new(big.Int))
	}
	isOnPage := q.Offset <= s.LineCount && (q.Limit == 0 || len(s.Lines) < q.Limit)
	if isOnPage {
		s.Lines = append(s.Lines, line)
	}
	s.LineCount++

	total := &w.tally.sheet.total
	totalAmount := new(big.Int).Add(total.amount, amount)
	totalRounded := new(big.Int).Add(total.rounded, rounded)
	s.Total.Cost = r.format(totalRounded)
	s.Total.CostPrecise = new(pricing.Precise(totalAmount, r.denominator))
	if s.Total.Unrecovered != nil {
		s.Total.Unrecovered = r.format(new(big.Int).Sub(total.roundedHardware, totalRounded))
	}
}

// ratesApplied lists the prices at which some time was billed.
func (w *statementWriter) ratesApplied() []Rate {
	tariffs := w.tally.stream.Tariffs.rates.tariffs
	rates := []Rate{}
	for _, key := range slices.SortedFunc(maps.Keys(tariffs), tariffKey.compare) {
		tariff := tariffs[key]
		quantity := *w.tally.sheet.byTariff.at(tariff.number)
		if quantity.Billed.IsZero() {
			continue
		}
		rates = append(rates, Rate{
			Model:       key.Model,
			Slice:       key.Slice,
			Pool:        key.Pool,
			QoS:         key.QoS,
			From:        TimeOrNull(key.from, w.frame.Query.Zone),
			PerHour:     w.rounding.currency.Price(tariff.PerHour),
			Per:         billingUnitOf(tariff),
			GPUSeconds:  quantity.Held.Seconds(),
			CostPrecise: pricing.Precise(tariff.amountOf(quantity.Billed), w.rounding.denominator),
		})
	}
	return rates
}

// billingUnitOf returns the value of Rate.Per.
func billingUnitOf(tariff *Tariff) string {
	switch {
	case tariff.Formula:
		return "claim"
	case tariff.PerUnit:
		return "slice"
	}
	return "gpu"
}

// unpricedTime lists the kinds of held time that have no price.
func (w *statementWriter) unpricedTime() []Gap {
	numbers := w.tally.stream.pricer.gaps.numbers
	gaps := []Gap{}
	for _, key := range slices.SortedFunc(maps.Keys(numbers), gapKey.compare) {
		held := *w.tally.sheet.byGap.at(numbers[key])
		if held.IsZero() {
			continue
		}
		gaps = append(gaps, Gap{
			Model:      OrNull(key.model),
			Pool:       OrNull(key.pool),
			QoS:        OrNull(key.qos),
			Reason:     OrNull(key.reason),
			GPUSeconds: held.Seconds(),
		})
	}
	return gaps
}

// rankLines takes lines that are sorted by key. It orders them by date if that is their first key,
// then dearest first, and then by most time held.
func rankLines(lines []*cell, q Query) {
	byDate := len(q.By) > 0 && q.By[0].isDate()
	isPriced := q.Prices != nil
	for i, line := range lines {
		line.keyOrder = i
	}
	slices.SortFunc(lines, func(a, b *cell) int {
		if byDate && a.values[0] != b.values[0] {
			return cmp.Compare(a.values[0], b.values[0])
		}
		if isPriced {
			if order := b.rounded.Cmp(a.rounded); order != 0 {
				return order
			}
		}
		return cmp.Or(b.held.Compare(a.held), cmp.Compare(a.keyOrder, b.keyOrder))
	})
}

// tellJobsApart adds a few words to the ids of different jobs that share one. That happens when a
// pod is made again, when a scheduler's ids wrap around, and when two clusters count alike.
func tellJobsApart(lines []*cell, frame *Frame) {
	jobIndex := slices.Index(frame.Query.By, Job)
	firstAttempts := make(map[string]*fleet.Attempt, len(lines))
	isShared := map[string]bool{}
	for _, line := range lines {
		id := line.values[jobIndex]
		if other, ok := firstAttempts[id]; ok && other != line.attempts[0] {
			isShared[id] = true
		}
		firstAttempts[id] = line.attempts[0]
	}
	for _, line := range lines {
		if isShared[line.values[jobIndex]] {
			line.values[jobIndex] += " (" + distinguish(line.attempts[0], frame) + ")"
		}
	}
}

// distinguish returns what sets a job apart from others with its id, given its first attempt.
func distinguish(first *fleet.Attempt, frame *Frame) string {
	if first.Source != fleet.SourceSlurm && first.Alias != "" {
		return first.JobID()
	}
	zone := frame.Query.Zone
	firstSeen := *cmp.Or(TimeOrNull(first.Submit, zone), TimeOrNull(first.Start, zone), new("never started"))
	if len(frame.Fleet.Clusters) > 1 && first.Cluster != "" {
		return first.Cluster + ", " + firstSeen
	}
	return firstSeen
}

// firstSubmission takes an attempt's start in place of a submission that is not known.
func firstSubmission(attempts []*fleet.Attempt) fleet.Time {
	first := fleet.Forever
	for _, a := range attempts {
		if a.Submit.Known() {
			first = min(first, a.Submit)
		} else if a.Start.Known() {
			first = min(first, a.Start)
		}
	}
	return first
}
