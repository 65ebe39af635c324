package alert

import (
	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// World is what rules look at, as of one moment, which may be in the past.
type World struct {
	Now fleet.Time
	// Listening is since when agents could have been heard.
	Listening fleet.Time
	Fleet     *fleet.Fleet
	// Query has the prices, the zone and the activity.
	Query        ledger.Query
	FindingRules findings.Rules
	Reviews      map[string]findings.Review
	Budgets      func() (*billing.BudgetList, error)
	// Sensors and SQL are nil with no sample store.
	Sensors *activity.Live
	SQL     func(query string) (*store.Result, error)
	// Damaged and Refusals are the sample store's troubles. They are known only of the present.
	Damaged  []store.Damage
	Refusals []Refusal

	findings map[bool]*findings.FindingList // by whether they are of runs
}

// over returns the query for a window that ends a while before now. A job counts only as far as it
// was seen, or an old file's would look as if they still ran.
func (w *World) over(length, before fleet.Millis) ledger.Query {
	q, end := w.Query, w.Now.Add(-before)
	q.Window, q.Now, q.OpenUntil = fleet.Span{From: end.Add(-length), To: end}, w.Now, fleet.NoTime
	return q
}
