package billing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

const mostAdjustedJobs = 100

// nameJobs gives each adjustment for late facts its reason: the jobs whose time has changed
// since the last closing.
func (a *adjuster) nameJobs(c *Closing, f *fleet.Fleet, adjustments []ledger.Adjustment) error {
	earlier, err := a.facts(a.Last(), c.Terms.Accounts)
	if err != nil {
		return err
	}
	var accounts []string
	for _, adjustment := range adjustments {
		accounts = append(accounts, textOf(adjustment.Account))
	}
	before, errBefore := a.jobLines(earlier, c.Period, a.Last().Terms.Edition, accounts)
	after, errAfter := a.jobLines(f, c.Period, a.edition, accounts)
	var changed map[item][]ledger.AdjustedJob
	if errBefore == nil && errAfter == nil { // with too many lines, the amounts stand without names
		changed = changedJobs(before, after)
	}

	for i := range adjustments {
		adjustment := &adjustments[i]
		jobs := changed[itemOf(adjustment.Account, adjustment.Corrects.Model)]
		adjustment.Reason = "Records came after " + c.Month + " was closed"
		if a.Last().Terms.Edition != a.edition {
			adjustment.Reason = "Records or corrected rules came after " + c.Month + " was closed"
		}
		switch {
		case adjustment.Corrects.Credit:
			adjustment.Reason += ", and change what faults cost."
		case len(jobs) > 0:
			var ids []string
			for _, job := range jobs {
				ids = append(ids, job.ID)
			}
			adjustment.Reason += fmt.Sprintf(", and change %s: %s.", words.Count(len(ids), "job"), words.List(ids, 10))
			adjustment.Jobs = jobs[:min(len(jobs), mostAdjustedJobs)]
		case c.Terms.Spread:
			adjustment.Reason += ", and change the unallocated cost that was spread."
		default:
			adjustment.Reason += "."
		}
	}
	return nil
}

func itemOf(account, model *string) item {
	return item{account: fleet.Fold(textOf(account)), model: fleet.Fold(textOf(model))}
}

// jobLines returns what each job of some accounts comes to on each model, with nothing spread.
func (a *adjuster) jobLines(f *fleet.Fleet, p Period, edition int, accounts []string) ([]ledger.Line, error) {
	p.Terms.Edition = edition
	q, err := p.Query(a.now)
	if err != nil {
		return nil, err
	}
	q.By = []ledger.Key{ledger.Account, ledger.Model, ledger.Job}
	q.Where = map[ledger.Key][]string{ledger.Account: accounts}
	q.Spread = false
	statement, err := ledger.Draw(f, q)
	if err != nil {
		return nil, err
	}
	return statement.Lines, nil
}

// changedJobs returns those whose time or cost differs, in order of id.
func changedJobs(before, after []ledger.Line) map[item][]ledger.AdjustedJob {
	type job struct {
		item
		id, cluster string
	}
	type use struct {
		job
		seconds, cost string
	}
	useOf := func(l ledger.Line) use {
		return use{job{itemOf(l.Key[ledger.Account], l.Key[ledger.Model]), l.Job.ID, textOf(l.Job.Cluster)}, l.GPUSeconds, textOf(l.CostPrecise)}
	}
	balance := map[use]int{}
	remains := map[job]bool{}
	for _, line := range before {
		balance[useOf(line)]--
	}
	for _, line := range after {
		balance[useOf(line)]++
		remains[useOf(line).job] = true
	}
	differs := map[job]bool{}
	for u, count := range balance {
		if count != 0 {
			differs[u.job] = true
		}
	}

	changed := map[item][]ledger.AdjustedJob{}
	byID := func(a, b job) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.cluster, b.cluster)) }
	for _, j := range slices.SortedFunc(maps.Keys(differs), byID) {
		changed[j.item] = append(changed[j.item], ledger.AdjustedJob{ID: j.id, Cluster: orNull(j.cluster), Removed: !remains[j]})
	}
	return changed
}
