package findings

import (
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// List says where the time of a window was lost. No second is in two findings. It ignores q.By and q.Spread.
func List(f *fleet.Fleet, q ledger.Query, rules Rules, choice Choice) (*FindingList, error) {
	s, err := searchHeldTime(f, q, rules)
	if err != nil {
		return nil, err
	}
	if choice.wantsKind(KindStranded) {
		s.addStranded()
	}
	all, pricer := s.results()
	chosen, muted := choose(all, &choice)

	list := &FindingList{
		Zone:         q.Zone.String(),
		Currency:     s.stream.Currency(),
		Total:        pricer.spell(totalOfHeldTime(all)),
		Allocated:    s.allocated.Seconds(),
		Kinds:        lossesByKind(all, pricer),
		Findings:     []Finding{},
		FindingCount: len(chosen),
		Muted:        muted,
		Warnings:     s.warnings(),
		Problems:     []fleet.Problem{},
	}
	list.From, list.To = s.stream.ShownWindow()
	for _, d := range ledger.Page(chosen, q) {
		finding := d.finish(f, q.Zone)
		finding.Loss = pricer.spell(d.loss)
		list.Findings = append(list.Findings, finding)
	}
	return list, nil
}

// choose returns the findings to list, with their reviews and statuses set. It also counts those
// that are left out only because they are muted.
func choose(all []*draft, choice *Choice) (chosen []*draft, muted int) {
	for _, d := range all {
		if !choice.matches(d) {
			continue
		}
		d.Review = d.reviewAmong(choice.Reviews)
		d.Status = Open
		if d.Review != nil {
			d.Status = d.Review.Status
		}
		if d.Status == Muted && choice.hidesMuted() {
			muted++
		} else if choice.wantsStatus(d.Status) {
			chosen = append(chosen, d)
		}
	}
	return chosen, muted
}

func totalOfHeldTime(all []*draft) pricedLoss {
	var losses []pricedLoss
	for _, d := range all {
		if d.Kind != KindStranded {
			losses = append(losses, d.loss)
		}
	}
	return sumOf(losses)
}

// lossesByKind sums each kind that has a finding, dearest first.
func lossesByKind(all []*draft, pricer *lossPricer) []KindLoss {
	byKind := map[string][]pricedLoss{}
	for _, d := range all {
		byKind[d.Kind] = append(byKind[d.Kind], d.loss)
	}
	kinds := []KindLoss{}
	sums := map[string]pricedLoss{}
	for _, kind := range Kinds {
		if losses := byKind[kind]; len(losses) > 0 {
			sums[kind] = sumOf(losses)
			kinds = append(kinds, KindLoss{Kind: kind, Findings: len(losses), Loss: pricer.spell(sums[kind])})
		}
	}
	slices.SortStableFunc(kinds, func(a, b KindLoss) int { return sums[b.Kind].amount.Cmp(sums[a.Kind].amount) })
	return kinds
}
