package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// audit is a tally that also blames lost time.
type audit struct {
	*tally
	// until is the moment at which what still lasts is ongoing.
	until    fleet.Time
	faults   map[string][]*fleet.Fault // by fleet.HostKey, in order
	loops    map[*fleet.Attempt]*loop
	found    map[string]*found
	suspects []*suspect
	fitter   fitter
}

// found is a finding that is being added up.
type found struct {
	Finding
	attempts []*fleet.Attempt
	span     fleet.Span
	since    fleet.Time // if it is ongoing
	held     fleet.GPUTime
	bill     bill
	// otherIDs are those that it had, or would have had, with less known of it. Their reviews
	// count if they were made after it began.
	otherIDs []string
	began    fleet.Time
	// describe words it, once all of it is known.
	describe func(*found)

	amount, rounded *big.Int
}

func (f *found) add(rate *tariff, a amount, span fleet.Span) {
	if a != (amount{}) {
		f.held.Add(a.held)
		f.bill.add(rate, a.billed)
		f.span = fleet.Span{From: min(f.span.From, span.From), To: max(f.span.To, span.To)}
	}
}

func (f *found) note(format string, args ...any) {
	const most = 12
	if text := fmt.Sprintf(format, args...); len(f.Evidence) < most && !slices.Contains(f.Evidence, text) {
		f.Evidence = append(f.Evidence, text)
	}
}

// The values of Finding.Cause, beside the classes of fault.
const (
	causeJob       = "job"
	causeScheduler = "scheduler"
	causeUnknown   = "unknown"
)

// runAudit finds all that a window lost, and returns it dearest first.
func runAudit(f *fleet.Fleet, q Query, stranded bool) (*audit, []*found, error) {
	q.By, q.Spread, q.Rules = []Key{}, false, cmp.Or(q.Rules, DefaultRules)
	x := &audit{tally: prepareTally(f, q, true), faults: map[string][]*fleet.Fault{}, found: map[string]*found{}}
	x.audit, x.until = x, x.Window.To
	if q.Now.Known() {
		x.until = min(x.remarks.asked.To, q.Now)
	}
	for i := range f.Faults {
		node := fleet.HostKey(f.Faults[i].Node)
		x.faults[node] = append(x.faults[node], &f.Faults[i])
	}
	x.findLoops()
	if err := x.addJobs(); err != nil {
		return nil, nil, err
	}
	for _, s := range x.suspects {
		x.judgeUse(s)
	}
	if x.filter == nil {
		x.findUnplaced()
		if stranded && x.capacity != nil {
			x.findStranded()
		}
	}
	all := slices.DeleteFunc(slices.Collect(maps.Values(x.found)), func(f *found) bool { return f.span.Empty() })
	slices.SortFunc(all, func(a, b *found) int { return cmp.Compare(a.ID, b.ID) })
	x.price(all)
	slices.SortStableFunc(all, func(a, b *found) int { return cmp.Or(b.amount.Cmp(a.amount), b.held.Compare(a.held)) })
	return x, all, nil
}

// price rounds so that the findings of held time add up to their total.
func (x *audit) price(all []*found) {
	x.denominator = commonDenominator(x.rates, x.costs, x.idleCosts)
	var held []*found
	var amounts []*big.Int
	total, currency := new(big.Int), pricing.Currency{}
	if x.Prices != nil {
		currency = x.Prices.Currency
	}
	for _, f := range all {
		if f.amount = f.bill.amount(); f.Kind == KindStranded {
			f.rounded = currency.Round(f.amount, x.denominator)
		} else {
			held, amounts = append(held, f), append(amounts, f.amount)
			total.Add(total, f.amount)
		}
	}
	for i, units := range currency.Apportion(currency.Round(total, x.denominator), amounts, x.denominator) {
		held[i].rounded = units
	}
}

// lossOf sums findings.
func (x *audit) lossOf(all ...*found) Loss {
	var held, unpriced fleet.GPUTime
	amount, rounded, known := new(big.Int), new(big.Int), len(all) == 0
	for _, f := range all {
		held, unpriced, known = held.Plus(f.held), unpriced.Plus(f.bill.unpriced), known || f.bill.known()
		amount.Add(amount, f.amount)
		rounded.Add(rounded, f.rounded)
	}
	loss := Loss{GPUSeconds: held.Seconds(), UnpricedGPUSeconds: unpriced.Seconds()}
	if known && x.Prices != nil {
		loss.Cost, loss.CostPrecise = x.money(rounded), new(pricing.Precise(amount, x.denominator))
	}
	return loss
}

// ListFindings says where the time of a window was lost. No second is in two findings. It
// ignores q.By and q.Spread.
func ListFindings(f *fleet.Fleet, q Query, choice Choice) (*FindingList, error) {
	x, all, err := runAudit(f, q, choice.wants(KindStranded))
	if err != nil {
		return nil, err
	}
	list := &FindingList{Zone: x.Zone.String(), Allocated: x.total.held.Seconds(), Kinds: []KindLoss{}, Findings: []Finding{}, Warnings: x.auditWarnings(), Problems: []fleet.Problem{}}
	if list.From, list.To = x.shownWindow(); x.Prices != nil {
		list.Currency = &x.Prices.Currency.Code
	}
	byKind := map[string][]*found{}
	var held []*found
	for _, f := range all {
		if byKind[f.Kind] = append(byKind[f.Kind], f); f.Kind != KindStranded {
			held = append(held, f)
		}
		f.Status = Open
		if f.Review = f.reviewAmong(choice.Reviews); f.Review != nil {
			f.Status = f.Review.Status
		}
		switch {
		case !choice.wants(f.Kind) || choice.ID != "" && !f.hasID(choice.ID) || choice.Ongoing && !f.since.Known():
		case len(choice.Statuses) == 0 && choice.ID == "" && f.Status == Muted:
			list.Muted++
		case len(choice.Statuses) == 0 || slices.Contains(choice.Statuses, f.Status):
			if list.FindingCount++; list.FindingCount > q.Offset && (q.Limit == 0 || len(list.Findings) < q.Limit) {
				list.Findings = append(list.Findings, x.finish(f))
			}
		}
	}
	list.Total = x.lossOf(held...)
	weight := map[string]*big.Int{}
	for _, kind := range Kinds {
		if weight[kind] = new(big.Int); len(byKind[kind]) > 0 {
			list.Kinds = append(list.Kinds, KindLoss{kind, len(byKind[kind]), x.lossOf(byKind[kind]...)})
		}
		for _, f := range byKind[kind] {
			weight[kind].Add(weight[kind], f.amount)
		}
	}
	slices.SortStableFunc(list.Kinds, func(a, b KindLoss) int { return weight[b.Kind].Cmp(weight[a.Kind]) })
	return list, nil
}

func (x *audit) finish(f *found) Finding {
	if f.Loss = x.lossOf(f); f.describe != nil {
		f.describe(f)
	}
	f.From, f.To, f.Ongoing, f.Summary = f.span.From.Format(x.Zone), f.span.To.Format(x.Zone), x.timeOrNull(f.since), f.Summary+"."
	if len(f.attempts) > 0 {
		f.Job = new(nameOf(x.fleet, f.attempts))
		f.Account, f.User = f.Job.Account, f.Job.User
		f.Owner = *cmp.Or(f.Account, f.User, new(""))
	}
	f.Owner = cmp.Or(f.Owner, causeUnknown)
	return f.Finding
}

func (x *audit) auditWarnings() []string {
	warnings := FeedWarnings(x.fleet, x.remarks.asked, x.Zone, x.Scope)
	warn := warnerOf(&warnings)
	warn(x.Prices == nil, "There are no prices, so findings are ranked by GPU time. Give --rate or --prices.")
	spent := x.total.spending()
	running, known := x.total.held.Minus(spent.time[spentStarting]), spent.known()
	if known.Compare(running.Times(fleet.Fraction{Num: 9, Den: 10})) < 0 {
		warn(true, "Telemetry covers %s%% of the held time, and idle GPUs in the rest cannot be found.", percentOf(known, running))
	}
	x.warnOfTelemetry(warn)
	return warnings
}

func (x *audit) clock(at fleet.Time) string { return at.In(x.Zone).Format("2006-01-02 15:04") }

// jobOf is the subject of a sentence about a job.
func jobOf(attempts []*fleet.Attempt) string {
	a := fleet.Current(attempts)
	if a.Source == fleet.SourceProcesses {
		return a.Job()
	} else if name := a.JobName(); name != "" && name != a.Job() && a.Alias == "" && !a.Grouped() {
		return fmt.Sprintf("Job %s (%.60s)", a.Job(), name)
	}
	return "Job " + a.Job()
}

func lengthOf(d fleet.Millis) string { return words.Length(int64(d)) }
