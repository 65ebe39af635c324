package export

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// Adjustments writes the adjustments on the bill of a period, for a terminal.
func Adjustments(w io.Writer, period, currency string, adjustments []ledger.Adjustment) error {
	t := newTable("account", "adjustment", ">amount "+currency, "by", "reason")
	for _, a := range adjustments {
		t.addRow(orElse(a.Account, unknown), adjustmentName(a), formatCost(a.Amount), a.By, a.Reason)
	}
	t.Note = words.Count(len(adjustments), "adjustment") + " on the bill of " + period
	return t.writeTo(w)
}

// Periods writes closed periods for a terminal.
func Periods(w io.Writer, periods []billing.ClosedPeriod) error {
	const shownDigestLength = len("sha256:") + 12
	t := newTable("period", ">GPU-hours", ">cost", ">adjustments", ">due", "closed", "by", "digest")
	for _, period := range periods {
		t.addRow(
			period.Period,
			formatHours(period.GPUSeconds),
			formatCost(period.Cost),
			strconv.Itoa(period.Adjustments),
			formatCost(period.Due)+" "+period.Currency,
			formatTime(period.ClosedAt),
			period.By,
			period.Digest[:shownDigestLength]+"…",
		)
	}
	t.Note = words.Count(len(periods), "closed period")
	return t.writeTo(w)
}

// Budgets writes how each account stands against its budget, for a terminal.
func Budgets(w io.Writer, list *billing.BudgetList) error {
	t := newTable("account", withCurrency(">budget", list.Currency),
		">spent", ">used", ">per day", ">forecast", "state", "runs out")
	for _, budget := range list.Budgets {
		percent := "-"
		if budget.Percent != nil {
			percent = *budget.Percent + "%"
		}
		ifNoAmount := "unknown"
		if budget.State == billing.Unpriced {
			ifNoAmount = "unpriced"
		}
		t.addRow(
			budget.Account,
			words.Group(budget.Budget),
			formatMoney(budget.Spent, ifNoAmount),
			percent,
			formatMoney(budget.BurnPerDay, "-"),
			formatMoney(budget.Forecast, "-"),
			strings.ReplaceAll(budget.State, "_", " "),
			formatTime(orEmpty(budget.RunsOut)),
		)
	}
	t.Note = fmt.Sprintf("%s for %s, as of %s, %s",
		words.Count(len(list.Budgets), "budget"), list.Period, formatTime(list.AsOf), list.Zone)
	return t.writeTo(w)
}
