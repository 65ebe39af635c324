package wire

import (
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
)

// PeriodList is the closed months, earliest first.
type PeriodList struct {
	Periods []billing.ClosedPeriod `json:"periods"`
	Count   int                    `json:"period_count" doc:"Before offset and limit."`
	Next    *string                `json:"next" doc:"The month to close next, which gets the adjustments. Null if none is closed."`
}

// Verifications say whether closed months are as they were closed.
type Verifications struct {
	OK      bool                   `json:"ok"`
	Periods []billing.Verification `json:"periods"`
}

// NewClosing asks for a month to be closed.
type NewClosing struct {
	Month  string `json:"month" doc:"YYYY-MM or last."`
	Zone   string `json:"tz,omitempty" doc:"Default: that of the period before, or else the server's."`
	Spread *bool  `json:"spread,omitempty" doc:"Bill the cost of unallocated GPUs too. Default: as in the period before."`
	Force  bool   `json:"force,omitempty" doc:"Close it in spite of doubts that could change the money."`
	Draft  string `json:"draft,omitempty" doc:"The id of the draft invoices that were looked at. If they have changed since, the month is not closed."`
	Signature
}

// NewAdjustment has an account and an amount, or else prices for the closed month that it corrects.
type NewAdjustment struct {
	Account  string `json:"account,omitempty" maxLength:"1024"`
	Amount   string `json:"amount,omitempty" maxLength:"40" doc:"Negative for a credit."`
	Month    string `json:"month,omitempty" doc:"The open period that is to bill it. Default: the next to be closed, or else this month."`
	Corrects string `json:"corrects,omitempty" doc:"A closed period."`
	Model    string `json:"model,omitempty" maxLength:"1024" doc:"The GPU model of the line that it corrects."`
	Prices   string `json:"prices,omitempty" doc:"The YAML of the price book that the corrected period should have had."`
	Key      string `json:"key,omitempty" maxLength:"200" doc:"Any text. A request with the same key and content changes nothing."`
	Signature
}

// Adjusted says what an adjustment came to.
type Adjusted struct {
	Period      string              `json:"period" doc:"The month that bills it."`
	Currency    string              `json:"currency"`
	Adjustments []ledger.Adjustment `json:"adjustments" doc:"All that this month has for the account, or for the period that was repriced."`
}

// NewBudget sets what an account may spend in each month.
type NewBudget struct {
	Account string `json:"account" minLength:"1" maxLength:"1024"`
	Amount  string `json:"amount" maxLength:"40" doc:"In the currency of the prices. Empty ends the budget."`
	From    string `json:"from,omitempty" doc:"The first month: YYYY-MM, this or last. Default: this."`
}

// PriceBookText is the price book in force.
type PriceBookText struct {
	YAML    *string      `json:"yaml" doc:"Null if the server has none."`
	Version int          `json:"version" doc:"0 if the server has none."`
	Form    pricing.Form `json:"form"`
}

// PriceVersions are the price books that have been in force, latest first.
type PriceVersions struct {
	Versions []PriceVersion `json:"versions"`
	Count    int            `json:"version_count" doc:"Before offset and limit."`
}

// PriceVersion is a price book that is or was in force.
type PriceVersion struct {
	Version int     `json:"version"`
	By      *string `json:"by" doc:"Null if that was not recorded."`
	At      *string `json:"at"`
	From    string  `json:"from,omitempty" doc:"The file that it was imported from."`
	Text    string  `json:"text"`
}

// ProposedPrices are a whole price book, or else changes to the one in force.
type ProposedPrices struct {
	YAML     string        `json:"yaml,omitempty"`
	Form     *pricing.Form `json:"form,omitempty"`
	Replaces int           `json:"replaces,omitempty" minimum:"0" doc:"The version that the form was made of."`
}

// PricePreview says what putting a price book in force would do.
type PricePreview struct {
	YAML     string `json:"yaml"`
	Replaces int    `json:"replaces" doc:"The version that it is compared with."`
	billing.PriceChange
}

// NewPrices puts a price book in force.
type NewPrices struct {
	YAML     string `json:"yaml" minLength:"1"`
	Replaces int    `json:"replaces" minimum:"0" doc:"The version in force, or 0 for none. If another has come since, nothing changes."`
	File     string `json:"file,omitempty" maxLength:"1024" doc:"The file that it came from."`
}
