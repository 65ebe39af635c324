package export

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

func hasTelemetry(f *ledger.Figures) bool { return f.Split.Active != "0" || f.Split.Idle != "0" }

// spentSlices divides the allocated time, unless nothing is known of how it was spent.
func spentSlices(total ledger.Total, unit string) (terms []slice) {
	split, costs := total.Split, cmp.Or(total.SplitCost, new(ledger.SplitCost))
	for _, term := range [][3]string{
		{"starting", split.Starting, costs.Starting}, {"active", split.Active, costs.Active}, {"idle", split.Idle, costs.Idle},
		{"hung", split.Hung, costs.Hung}, {"unknown", split.Unknown, costs.Unknown},
	} {
		if part := ratio(approximate(term[1]), approximate(total.GPUSeconds)); term[1] != "0" && (hasTelemetry(&total.Figures) || split.Hung != "0") {
			if terms = append(terms, slice{term[0], hours(term[1]), fmt.Sprintf("%.1f%%", 100*part), part}); term[2] != "" {
				terms[len(terms)-1].Percent += ", " + words.Group(term[2]) + unit
			}
		}
	}
	return terms
}

func sumOf(terms []slice) string {
	var spelt []string
	for _, term := range terms {
		spelt = append(spelt, fmt.Sprintf("%s %s (%s)", term.Hours, term.Name, term.Percent))
	}
	return strings.Join(spelt, " + ")
}

func capacitySlices(total ledger.Total) []slice {
	split := total.Split
	if split.Capacity == nil {
		return nil
	}
	whole := approximate(*split.Capacity) + approximate(*split.Oversold)
	var terms []slice
	for _, term := range [][2]string{{"allocated", total.GPUSeconds}, {"unallocated", *split.Unallocated}, {"unavailable", *split.Unavailable}} {
		part := ratio(approximate(term[1]), whole)
		terms = append(terms, slice{term[0], hours(term[1]), fmt.Sprintf("%.1f%%", 100*part), part})
	}
	return terms
}

func facts(s *ledger.Statement) []fact {
	total, unit := s.Total, " "+orElse(s.Currency, "")
	var list []fact
	add := func(name, value string) { list = append(list, fact{name, value}) }
	if split := total.Split; split.Capacity != nil {
		oversold := ""
		if *split.Oversold != "0" {
			oversold = " + " + hours(*split.Oversold) + " oversold"
		}
		add("Capacity", hours(*split.Capacity)+" GPU-hours"+oversold+" = "+sumOf(capacitySlices(total)))
	}
	if spent := spentSlices(total, unit); spent != nil {
		add("Allocated", hours(total.GPUSeconds)+" GPU-hours = "+sumOf(spent))
		add("Telemetry", "covers "+orElse(total.Coverage, "0.0")+"% of the time after starting")
	} else if total.Split.Starting != "0" {
		add("Starting", hours(total.Split.Starting)+" of the allocated GPU-hours passed before containers ran")
	}
	if total.Energy != nil && total.AllEnergy != nil {
		add("Energy", kilowattHours(*total.Energy)+" while held, of "+kilowattHours(*total.AllEnergy)+" in all, as far as it was measured")
	} else if total.Energy != nil {
		add("Energy", kilowattHours(*total.Energy)+" while held, as far as it was measured")
	}
	if total.UnallocatedCost != nil && total.Spread {
		add("Unallocated", "worth "+money(total.UnallocatedCost, "")+unit+", which is spread over the lines")
	} else if total.UnallocatedCost != nil && !slices.ContainsFunc(s.Lines, func(l ledger.Line) bool { return l.Unallocated }) {
		add("Unallocated", "worth "+money(total.UnallocatedCost, "")+unit+", charged to nobody")
	}
	if total.Unrecovered != nil {
		what, left := "the hardware", money(total.Unrecovered, "")+unit+" unrecovered"
		if total.Split.Capacity == nil {
			what = "the allocated time"
		}
		if surplus, negative := strings.CutPrefix(left, "-"); negative {
			left = strings.Replace(surplus, "unrecovered", "over cost", 1)
		}
		add("Recovery", fmt.Sprintf("%s cost %s and %s was charged: %s", what, money(total.HardwareCost, ""), money(total.Cost, ""), left))
	}
	if blocked := total.Blocked; blocked.Attempts > 0 {
		add("Blocked", fmt.Sprintf("%s first waited for a dependency, a hold or a begin time (p50 %s, p95 %s), which is not in the wait",
			words.Count(blocked.Attempts, "attempt"), span(blocked.Median), span(blocked.P95)))
	}
	if total.NeverStarted > 0 {
		add("Queue", words.Count(total.NeverStarted, "job")+" asked for GPUs and never started")
	}
	list = append(list, billingFacts(s.Billing, unit)...)
	const mostRates = 12
	for _, rate := range s.Rates[:min(len(s.Rates), mostRates)] {
		add("Rate", describeRate(rate, unit))
	}
	if hidden := len(s.Rates) - mostRates; hidden > 0 {
		add("Rate", "and "+words.Count(hidden, "more rate")+", listed in the JSON")
	}
	return list
}

func billingFacts(b *ledger.Billing, unit string) (list []fact) {
	if b == nil {
		return nil
	} else if b.Closed {
		list = append(list, fact{"Closed", "with the digest " + *b.Digest})
	}
	const most = 5
	for _, a := range b.Adjustments[:min(len(b.Adjustments), most)] {
		amount := "unpriced"
		if a.Amount != nil {
			amount = words.Group(*a.Amount) + unit
		}
		list = append(list, fact{"Adjustment", fmt.Sprintf("%s for %s: %s", amount, orElse(a.Account, unknown), describeAdjustment(a))})
	}
	if hidden := len(b.Adjustments) - most; hidden > 0 {
		list = append(list, fact{"Adjustment", "and " + words.Count(hidden, "more adjustment") + ", listed in the invoices"})
	}
	if len(b.Adjustments) > 0 {
		list = append(list, fact{"Due", money(b.Due, "") + unit + ", with the adjustments"})
	}
	return list
}

func describeRate(rate ledger.Rate, unit string) string {
	per := map[string]string{"gpu": "GPU-hour", "slice": "slice-hour", "claim": "hour of a claim"}[rate.Per]
	text := words.Group(rate.PerHour) + unit + " per " + per
	for _, part := range [][2]string{{" of ", strings.TrimSpace(rate.Model + " " + rate.Slice)}, {" in pool ", rate.Pool}, {" at QoS ", rate.QoS}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	if rate.From != nil {
		text += " from " + clock(*rate.From)
	}
	return text + ", for " + hours(rate.GPUSeconds) + " GPU-hours"
}
