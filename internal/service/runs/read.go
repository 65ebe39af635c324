package runs

import (
	"cmp"
	"context"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Named judges the runs of a name now, with a change to the options. Those that were heard latest come first.
func (r *Registry) Named(ctx context.Context, name string, adjust func(*diagnose.Options)) ([]*Run, error) {
	if err := r.recover(ctx); err != nil {
		return nil, err
	}
	r.mutex.Lock()
	e := cmp.Or(r.live[name], &entry{name: name})
	r.mutex.Unlock()

	e.mutex.Lock()
	defer e.mutex.Unlock()
	if err := r.load(ctx, e); err != nil {
		return nil, err
	}
	var runs []*Run
	for _, g := range r.groupsOf(e.parts) {
		runs = append(runs, r.judge(ctx, g, adjust))
	}
	judged := len(runs)
	runs = r.withPast(runs, e.past)
	for i := judged; i < len(runs); i++ {
		runs[i] = r.Repriced(ctx, runs[i], adjust)
	}
	return latestFirst(runs), nil
}

// List returns all runs, those that were heard latest first. Their prices may be old: see Repriced.
func (r *Registry) List(ctx context.Context) ([]*Run, error) {
	if err := r.recover(ctx); err != nil {
		return nil, err
	}
	stored, err := r.reports(ctx, reportPrefix)
	if err != nil {
		return nil, err
	}

	var all []*Run
	isLive := map[string]bool{}
	for _, e := range r.entries() {
		e.mutex.Lock()
		if e.loaded {
			isLive[e.name] = true
			all = append(all, r.withPast(r.fresh(ctx, e), e.past)...)
		}
		e.mutex.Unlock()
	}

	r.Accounts(partsOfAll(slices.Concat(stored...))) // one pass over the jobs for all of them
	for _, named := range stored {
		if isLive[named[0].Run] {
			continue
		}
		runs, isRight := r.withAccountsNow(named)
		if !isRight {
			if runs, err = r.Named(ctx, named[0].Run, nil); err != nil {
				return nil, err
			}
		}
		for _, run := range runs {
			all = append(all, notRunning(run))
		}
	}
	return latestFirst(all), nil
}

// notRunning is for a run that is not in memory. It may have been saved just before a crash.
func notRunning(run *Run) *Run {
	if run.State != diagnose.Running {
		return run
	}
	silent := *run
	silent.State = diagnose.Silent
	silence(&silent.Standing)
	return &silent
}

func partsOfAll(runs []*Run) (parts []Part) {
	for _, run := range runs {
		parts = append(parts, run.Parts...)
	}
	return parts
}

// withAccountsNow returns copies of some reports of one name, with the accounts that their jobs have
// now. One whose parts have gone to different accounts has none. It also reports whether their
// parts would still be put together in the same way.
func (r *Registry) withAccountsNow(reports []*Run) (runs []*Run, isRight bool) {
	isRight = true
	taken := map[owner]bool{}
	for _, report := range reports {
		run := *report
		accounts := r.Accounts(run.Parts)
		run.setAccount(accounts[0])
		if slices.ContainsFunc(accounts, func(account string) bool { return fleet.Fold(account) != fleet.Fold(accounts[0]) }) {
			run.setAccount("")
			isRight = false
		}
		isRight = isRight && !taken[run.owner()]
		taken[run.owner()] = true
		runs = append(runs, &run)
	}
	return runs, isRight
}

// withPast adds the reports of past runs, but for those whose owner has used the name again.
func (r *Registry) withPast(runs, past []*Run) []*Run {
	past, _ = r.withAccountsNow(past)
	runs = slices.Clip(runs)
	for _, old := range latestFirst(past) {
		if !slices.ContainsFunc(runs, func(run *Run) bool { return run.owner() == old.owner() }) {
			runs = append(runs, notRunning(old))
		}
	}
	return runs
}

func latestFirst(runs []*Run) []*Run {
	slices.SortFunc(runs, func(a, b *Run) int {
		return cmp.Or(b.heard().Compare(a.heard()), cmp.Compare(a.Run, b.Run), cmp.Compare(a.ClusterName(), b.ClusterName()), cmp.Compare(a.AccountName(), b.AccountName()))
	})
	return runs
}

// Live returns the runs that are heard, or lately were, and have not finished. They are as they
// were last judged, in order of name, and it waits for a run only if its job has changed accounts.
func (r *Registry) Live(ctx context.Context) (live []*Run) {
	entries := r.entries()
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.name, b.name) })
	for _, e := range entries {
		latest := e.latest.Load()
		if latest == nil {
			continue
		}
		runs, isRight := r.withAccountsNow(*latest)
		if !isRight {
			e.mutex.Lock()
			runs = r.fresh(ctx, e)
			e.mutex.Unlock()
		}
		for _, run := range runs {
			if run.State != diagnose.Finished && r.Now().Sub(run.heard()) <= forgetAfter {
				live = append(live, run)
			}
		}
	}
	return live
}
