package runs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
	"github.com/gputally/gputally/internal/training/monitor"
)

// Run is the verdict on the parts that have one name, cluster and account. It never changes. Its JSON is stored.
type Run struct {
	diagnose.Standing
	// Parts are in the order of their attempts.
	Parts []Part `json:"parts"`
	// Kept is set while the books have the sums of those, so that it can be judged again.
	Kept bool `json:"kept"`
	// Model and PricedAt are what it takes to price the report again.
	Model    string       `json:"model,omitempty"`
	PricedAt []fleet.Time `json:"priced_at,omitempty"`
	// Monitor has the latest steps of a live run, and may be nil.
	Monitor *monitor.Monitor `json:"-"`

	parts []*part // nil if it was read back
}

// AccountName returns "" if it is not known.
func (run *Run) AccountName() string {
	if run.Account == nil {
		return ""
	}
	return *run.Account
}

// ClusterName returns "" if the run names none.
func (run *Run) ClusterName() string { return run.Parts[len(run.Parts)-1].Cluster }

// RanIn reports whether any of the run's attempts names a job.
func (run *Run) RanIn(job string) bool {
	isLatest := run.Job != nil && *run.Job == job
	return isLatest || slices.ContainsFunc(run.Parts, func(p Part) bool { return slices.Contains(p.Jobs, job) })
}

func (run *Run) owner() owner { return owner{run.ClusterName(), fleet.Fold(run.AccountName())} }

func (run *Run) heard() time.Time {
	at, _ := time.Parse(time.RFC3339, run.Heard) // it is our own
	return at
}

func (run *Run) setAccount(account string) {
	run.Account = nil
	if account != "" {
		run.Account = &account
	}
}

func (r *Registry) stateOf(g group) string {
	switch {
	case g.last().sums.Ended():
		return diagnose.Finished
	case r.Now().Sub(g.heard()) > silentAfter:
		return diagnose.Silent
	}
	return diagnose.Running
}

// isCurrent reports whether an entry's runs were last judged with the parts, the accounts and the states that they have now.
func (r *Registry) isCurrent(e *entry, groups []group) bool {
	latest := e.latest.Load()
	return latest != nil && slices.EqualFunc(*latest, groups, func(run *Run, g group) bool {
		return run.AccountName() == g.account && run.State == r.stateOf(g) && slices.Equal(run.parts, g.parts)
	})
}

// judgeAll needs the entry's mutex.
func (r *Registry) judgeAll(ctx context.Context, e *entry, groups []group) []*Run {
	runs := make([]*Run, len(groups))
	for i, g := range groups {
		runs[i] = r.judge(ctx, g, nil)
	}
	e.latest.Store(&runs)
	e.judged = true
	return runs
}

// fresh judges the runs of an entry whose mutex is held, unless that would change nothing.
func (r *Registry) fresh(ctx context.Context, e *entry) []*Run {
	groups := r.groupsOf(e.parts)
	if e.judged && r.isCurrent(e, groups) {
		return *e.latest.Load()
	}
	e.unsaved = e.unsaved || len(groups) > 0
	return r.judgeAll(ctx, e, groups)
}

// judge takes a change to the options, or nil.
func (r *Registry) judge(ctx context.Context, g group, adjust func(*diagnose.Options)) *Run {
	attempts := make([]*diagnose.Run, len(g.parts))
	for i, p := range g.parts {
		attempts[i] = p.sums
	}
	whole := diagnose.Join(attempts)

	run := &Run{Parts: placesOf(g.parts), Kept: true, Monitor: g.last().monitor, parts: g.parts}
	run.State = r.stateOf(g)
	run.setAccount(g.account)

	options := r.Prices(ctx, g.last().Part, whole.Model)
	options.Zone = r.Zone
	// What has no heartbeats is a file, of which no more may come.
	options.Final = run.State != diagnose.Running || !g.beats()
	if adjust != nil {
		adjust(&options)
	}
	run.Report = *whole.Judge(options)
	run.Model = whole.Model
	run.PricedAt = run.Report.PricedAt()
	run.Heard = g.heard().In(options.Zone).Format(time.RFC3339)
	if g.beats() {
		silence(&run.Standing)
	}
	return run
}

// Repriced returns a run at the prices of now, which may not be those that it was judged at. It takes a
// change to the options, or nil.
func (r *Registry) Repriced(ctx context.Context, run *Run, adjust func(*diagnose.Options)) *Run {
	options := r.Prices(ctx, run.Parts[len(run.Parts)-1], run.Model)
	if adjust != nil {
		adjust(&options)
	}
	repriced := *run
	repriced.Reprice(&options, func(finding int) fleet.Time {
		if finding < len(run.PricedAt) {
			return run.PricedAt[finding]
		}
		return fleet.At(run.heard())
	})
	// A report that was stored without its model may have had that model's price.
	if run.PricedAt == nil && run.Cost != nil && repriced.Cost == nil {
		return run
	}
	return &repriced
}

// silence says that nothing is known of a run that was healthy, and is no longer heard.
func silence(s *diagnose.Standing) {
	if s.State == diagnose.Silent && s.Verdict == diagnose.None {
		s.Verdict = diagnose.Unknown
		s.Summary = "Nothing has been heard since " + s.Heard + ", so it was killed or cannot reach the server; up to then, no rank held it up."
	}
}

// markOf is what has to change for a verdict to be news.
func markOf(s *diagnose.Standing) string {
	return fmt.Sprint(s.Attempt, s.Verdict, s.Culprits, s.State == diagnose.Finished)
}
