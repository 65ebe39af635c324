package billing

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Invoice is what one account owes for a period. Its JSON is public, and is stored.
type Invoice struct {
	ID          string              `json:"id"`
	Account     *string             `json:"account" doc:"Null for the time of jobs that name none."`
	Lines       []InvoiceLine       `json:"lines"`
	Usage       *string             `json:"usage" doc:"The sum of the lines, which is the account's cost on the statement. Null if none has a price."`
	Adjustments []ledger.Adjustment `json:"adjustments"`
	Due         *string             `json:"due"`
}

// InvoiceLine is an account's use of one model.
type InvoiceLine struct {
	Model              *string `json:"model"`
	Jobs               int     `json:"jobs"`
	GPUSeconds         string  `json:"gpu_seconds"`
	IdleGPUSeconds     string  `json:"idle_gpu_seconds" doc:"As far as telemetry tells. It is billed like the rest."`
	UnpricedGPUSeconds string  `json:"unpriced_gpu_seconds"`
	Energy             *string `json:"energy_kwh"`
	Cost               *string `json:"cost"`
	CostPrecise        *string `json:"cost_precise"`
}

// InvoiceList is the invoices of a period, dearest first. Its JSON is public.
type InvoiceList struct {
	Period      string              `json:"period"`
	From        string              `json:"from"`
	To          string              `json:"to"`
	Zone        string              `json:"zone"`
	Currency    *string             `json:"currency"`
	Closed      bool                `json:"closed" doc:"If not, they are drafts."`
	ClosedAt    *string             `json:"closed_at"`
	Digest      *string             `json:"digest"`
	Spread      bool                `json:"spread" doc:"Whether the lines include the cost of unallocated GPUs."`
	Invoices    []Invoice           `json:"invoices"`
	Count       int                 `json:"invoice_count" doc:"Before offset and limit."`
	Warnings    []string            `json:"warnings"`
	Doubts      []string            `json:"doubts" doc:"What could change the money: why closing the drafts would be refused, or what the month was closed in spite of. Only for a reader of all accounts."`
	Draft       *string             `json:"draft" doc:"Names what the drafts come to. A closing that is given it is refused if they have changed."`
	Obstacle    *string             `json:"obstacle" doc:"Why the drafts cannot be closed now, even by force."`
	Remarks     []string            `json:"remarks" doc:"The warnings of the month's statement. They may name any account, so they are on no invoice, and only for a reader of all."`
	Adjustments []ledger.Adjustment `json:"adjustments" doc:"Of all the invoices, before offset and limit."`
	Due         *string             `json:"due" doc:"On all of them."`

	currency pricing.Currency
}

// NewInvoiceList returns the drafts of a bill.
func NewInvoiceList(p *Period, bill Bill, warnings []string) *InvoiceList {
	list := &InvoiceList{
		Period:   p.Month,
		From:     p.From.Format(p.Location()),
		To:       p.To.Format(p.Location()),
		Zone:     p.Terms.Zone,
		Currency: bill.Statement.Currency,
		Spread:   p.Terms.Spread,
		Invoices: bill.Invoices,
		Warnings: warnings,
		Doubts:   []string{},
		Remarks:  append([]string{}, bill.Statement.Warnings...),
	}
	if q, err := p.Query(p.To); err == nil && q.Prices != nil {
		list.currency = q.Prices.Currency
	}
	return list
}

// Keep leaves the invoices of the accounts that Kept keeps, and adds them up.
func (l *InvoiceList) Keep(scope fleet.Scope, only []string) {
	l.Invoices = slices.DeleteFunc(slices.Clone(l.Invoices), func(i Invoice) bool { return !Kept(i.Account, scope, only) })
	l.Adjustments = Bill{Invoices: l.Invoices}.Adjustments()
	due := new(big.Rat)
	for _, invoice := range l.Invoices {
		if invoice.Due != nil {
			l.Due = new(rounded(l.currency, due.Add(due, exact(invoice.Due))))
		}
	}
}

// Draw works out a period's bill from the records, and puts adjustments on it.
func Draw(f *fleet.Fleet, p *Period, used usage.Source, adjustments []ledger.Adjustment, now fleet.Time) (Bill, error) {
	q, err := p.Query(now)
	if q.Usage = used; err != nil {
		return Bill{}, err
	}
	statement, err := ledger.Draw(f, q)
	if err != nil {
		return Bill{}, err
	}
	q.By = []ledger.Key{ledger.Account, ledger.Model}
	detail, err := ledger.Draw(f, q)
	if err != nil {
		return Bill{}, err
	}
	bill, places := Bill{statement, []Invoice{}}, map[string]int{}
	invoiceOf := func(account *string) *Invoice {
		key := fleet.Fold(textOf(account))
		if _, known := places[key]; !known {
			places[key] = len(bill.Invoices)
			bill.Invoices = append(bill.Invoices, Invoice{ID: InvoiceID(p.Month, account), Account: account, Lines: []InvoiceLine{}, Adjustments: []ledger.Adjustment{}})
		}
		return &bill.Invoices[places[key]]
	}
	for _, line := range statement.Lines {
		invoiceOf(line.Key[ledger.Account]).Usage = line.Cost
	}
	for _, l := range detail.Lines {
		invoice := invoiceOf(l.Key[ledger.Account])
		invoice.Lines = append(invoice.Lines, InvoiceLine{l.Key[ledger.Model], l.Jobs, l.GPUSeconds, l.Split.Idle, l.UnpricedGPUSeconds, l.Energy, nil, l.CostPrecise})
	}
	for _, adjustment := range adjustments {
		invoice := invoiceOf(adjustment.Account)
		invoice.Adjustments = append(invoice.Adjustments, adjustment)
	}
	for i := 0; i < len(bill.Invoices) && q.Prices != nil; i++ {
		bill.Invoices[i].addUp(q.Prices.Currency)
	}
	return bill, nil
}

// InvoiceID is the period and the account, if there is one.
func InvoiceID(month string, account *string) string {
	if account == nil {
		return month
	}
	return month + "/" + fleet.Fold(*account)
}

func (i *Invoice) addUp(currency pricing.Currency) {
	amounts := make([]*string, len(i.Lines))
	for k, line := range i.Lines {
		amounts[k] = line.CostPrecise
	}
	for k, cost := range Apportion(currency, *cmp.Or(i.Usage, new("0")), amounts) {
		i.Lines[k].Cost = cost
	}
	i.Due = Due(currency, i.Usage, i.Adjustments)
}

// Due adds adjustments to a cost. It is nil if there is nothing to add up.
func Due(currency pricing.Currency, cost *string, adjustments []ledger.Adjustment) *string {
	isPriced := func(a ledger.Adjustment) bool { return a.Amount != nil }
	if cost == nil && !slices.ContainsFunc(adjustments, isPriced) {
		return nil
	}
	due := new(big.Rat).Set(exact(cost))
	for _, adjustment := range adjustments {
		due.Add(due, exact(adjustment.Amount))
	}
	return new(rounded(currency, due))
}

// Adjustments are those of all its invoices.
func (b Bill) Adjustments() []ledger.Adjustment {
	all := []ledger.Adjustment{}
	for _, invoice := range b.Invoices {
		all = append(all, invoice.Adjustments...)
	}
	return all
}

// Kept reports whether an account is in a scope, and in a list that is empty or has it.
func Kept(account *string, scope fleet.Scope, only []string) bool {
	same := func(name string) bool { return fleet.Fold(name) == fleet.Fold(textOf(account)) }
	return scope.Allows(textOf(account)) && (len(only) == 0 || slices.ContainsFunc(only, same))
}

// Draft names the amounts of b.
func (b Bill) Draft() string {
	var amounts []string
	for _, invoice := range b.Invoices {
		amounts = append(amounts, invoice.ID, textOf(invoice.Usage), textOf(invoice.Due))
	}
	const length = 12
	return strings.TrimPrefix(DigestOf(fmt.Appendf(nil, "%q", amounts)), "sha256:")[:length]
}

// UnpricedCorrections returns the GPU-seconds that b adds to closed months with no price, by month.
func (b Bill) UnpricedCorrections() map[string]string {
	seconds := map[string]string{}
	for _, a := range b.Adjustments() {
		if a.UnpricedGPUSeconds != nil {
			sum := exact(new(cmp.Or(seconds[a.Corrects.Period], "0")))
			seconds[a.Corrects.Period] = precise(sum.Add(sum, exact(a.UnpricedGPUSeconds)))
		}
	}
	maps.DeleteFunc(seconds, func(_, sum string) bool { return exact(&sum).Sign() <= 0 })
	return seconds
}
