package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// NewAdjustment has an account and an amount, or else prices for the period that it corrects.
type NewAdjustment struct {
	Account  string `json:"account,omitempty" maxLength:"1024"`
	Amount   string `json:"amount,omitempty" maxLength:"40" doc:"Negative for a credit."`
	Month    string `json:"month,omitempty" doc:"The open period that is to bill it. Default: the next to be closed, or else this month."`
	Corrects string `json:"corrects,omitempty" doc:"A closed period."`
	Model    string `json:"model,omitempty" maxLength:"1024" doc:"Of the line that it corrects."`
	Prices   string `json:"prices,omitempty" doc:"The YAML of the price book that the corrected period should have had."`
	Key      string `json:"key,omitempty" maxLength:"200" doc:"Any text. A request with the same key and content changes nothing."`
	Signature
}

// Adjusted says what an entry came to.
type Adjusted struct {
	Period      string              `json:"period" doc:"That bills it."`
	Currency    string              `json:"currency"`
	Adjustments []ledger.Adjustment `json:"adjustments" doc:"All that it has for the account, or for the period that was repriced."`
}

type (
	adjustInput  struct{ Body NewAdjustment }
	adjustOutput struct{ Body Adjusted }
)

func (s *Server) adjust(ctx context.Context, in *adjustInput) (*adjustOutput, error) {
	s.periods.filing.Lock()
	defer s.periods.filing.Unlock()
	books := s.periods.current()
	earlier := slices.IndexFunc(books.Entries, func(e billing.Entry) bool { return e.Key != "" && e.Key == in.Body.Key })
	if earlier >= 0 {
		in.Body.Month = cmp.Or(in.Body.Month, books.Entries[earlier].Month)
	}
	p, err := s.period(ctx, books, cmp.Or(in.Body.Month, books.Next()), "")
	if err != nil {
		return nil, err
	}
	entry, err := s.entry(ctx, books, p, in.Body)
	switch {
	case err != nil:
		return nil, err
	case earlier >= 0:
		if entry.At = books.Entries[earlier].At; entry != books.Entries[earlier] {
			return nil, huma.Error409Conflict("another adjustment has that key")
		}
	case p.Month < books.Next() || entry.Kind == ledger.Repricing && p.Month != books.Next():
		return nil, huma.Error409Conflict("that goes on the bill of " + books.Next() + ", the next period to be closed")
	default:
		body, _ := json.Marshal(entry) // plain values
		books.Entries = append(books.Entries, entry)
		if err := s.file(ctx, fmt.Sprintf("%s%09d", entryPrefix, len(books.Entries)), body, books); err != nil {
			return nil, s.failure(ctx, "filing the adjustment", err)
		}
		noteInAudit(ctx, fmt.Sprintf("entry %d, on the bill of %s", len(books.Entries), p.Month))
	}
	all, _, err := s.adjustments(ctx, books, p)
	if err != nil {
		return nil, huma.Error500InternalServerError("it is filed, but what it comes to could not be worked out: " + err.Error())
	}
	return &adjustOutput{Adjusted{p.Month, entry.Currency, slices.DeleteFunc(all, func(a ledger.Adjustment) bool {
		if entry.Kind == ledger.Repricing {
			return a.Kind != entry.Kind || a.Corrects.Period != entry.Corrects
		}
		return !billing.Kept(a.Account, fleet.AllAccounts(), []string{entry.Account})
	})}}, nil
}

// entry checks a request. Its errors are ready for the client.
func (s *Server) entry(ctx context.Context, books billing.Books, p *billing.Period, in NewAdjustment) (billing.Entry, error) {
	signed := in.of(ctx)
	e := billing.Entry{Key: in.Key, Kind: ledger.Manual, At: s.now(), Month: p.Month, Account: strings.TrimSpace(in.Account), Model: in.Model, Prices: in.Prices, By: signed.By, Reason: signed.Reason}
	var corrected *billing.Closing
	if in.Corrects != "" {
		named, err := s.period(ctx, books, in.Corrects, "")
		if err != nil {
			return e, err
		} else if e.Corrects, corrected = named.Month, books.Closed(named.Month); corrected == nil {
			return e, huma.Error409Conflict(named.Month + " is not closed, so it needs no correction: import the right records or prices")
		}
	}
	q, err := p.Query(e.At)
	switch {
	case err != nil:
	case q.Prices == nil:
		err = errors.New("there are no prices, and so no currency; import a price book first")
	case e.Reason == "":
		err = errors.New("say why, in a reason")
	case in.Prices != "" && (corrected == nil || in.Account+in.Amount+in.Model != ""):
		err = errors.New("prices go with the period that they correct, and with no account, amount or model")
	case in.Prices != "":
		var book *pricing.Book
		e.Kind, e.Currency = ledger.Repricing, *corrected.Statement.Currency
		if book, err = pricing.Parse("prices", []byte(in.Prices), q.Zone); err == nil && book.Currency.Code != e.Currency {
			err = fmt.Errorf("%s was billed in %s, and these prices are in %s", e.Corrects, e.Currency, book.Currency.Code)
		}
	case e.Account == "" || in.Amount == "" || in.Model != "" && corrected == nil:
		err = errors.New("give an account and an amount, and a model only with the period that is corrected")
	default:
		e.Currency = q.Prices.Currency.Code
		if e.Amount, err = parseSigned(in.Amount, q.Prices.Currency); err == nil {
			return e, s.checkAccount(ctx, e.Account)
		}
	}
	if err != nil {
		return e, huma.Error422UnprocessableEntity(err.Error())
	}
	return e, nil
}

func parseSigned(text string, currency pricing.Currency) (string, error) {
	digits, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	amount, err := pricing.ParseAmount(strings.TrimPrefix(digits, "+"))
	if err != nil {
		return "", fmt.Errorf("amount: %w", err)
	} else if decimals, exact := amount.FloatPrec(); !exact || decimals > currency.Decimals || amount.Sign() <= 0 {
		return "", fmt.Errorf("amount: %q is not one of %s, other than zero and with at most %d decimals", text, currency.Code, currency.Decimals)
	} else if negative {
		amount.Neg(amount)
	}
	return amount.FloatString(currency.Decimals), nil
}

// checkAccount catches a misspelling, since an entry cannot be taken back.
func (s *Server) checkAccount(ctx context.Context, name string) error {
	f, err := s.records.settled(ctx)
	if err != nil {
		return s.failure(ctx, "reading the books", err)
	}
	statement, err := ledger.Draw(f, ledger.NewQuery())
	if err != nil {
		return s.ledgerFailure(ctx, err)
	}
	var known []string
	for _, line := range statement.Lines {
		known = append(known, textOf(line.Key[ledger.Account]))
	}
	for _, c := range s.periods.current().Closings {
		for _, invoice := range c.Invoices {
			known = append(known, textOf(invoice.Account))
		}
	}
	if known = slices.Compact(slices.Sorted(slices.Values(known))); len(known) == 0 || !billing.Kept(&name, fleet.AllAccounts(), known) {
		return huma.Error422UnprocessableEntity(fmt.Sprintf("account: no job is of %.100q; %s", name, words.Suggest(name, known)))
	}
	return nil
}
