package billing

import (
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Books are the closed periods and the filed entries, each in order. They are never changed in place.
type Books struct {
	Closings []*Closing
	Entries  []Entry
}

// Entry is an adjustment that someone filed: a manual charge or credit, or a correction of a closed
// period's prices. Its JSON is stored.
type Entry struct {
	// Key is optional. Filing an entry again with the same key does nothing.
	Key string `json:"key,omitempty"`
	// Kind is ledger.Manual or ledger.Repricing.
	Kind string     `json:"kind"`
	At   fleet.Time `json:"at"`
	// Month is the first period that may bill the entry.
	Month string `json:"month"`
	// Corrects is the closed month that the entry is about. It is optional for a manual entry.
	Corrects string `json:"corrects,omitempty"`
	Account  string `json:"account,omitempty"`
	Model    string `json:"model,omitempty"`
	// Amount is that of a manual entry, and is negative for a credit.
	Amount   string `json:"amount,omitempty"`
	Currency string `json:"currency"`
	// Prices is the text of the price book that a correction applies.
	Prices string `json:"prices,omitempty"`
	By     string `json:"by"`
	Reason string `json:"reason"`
}

// Closed returns the closing of a month, or nil if the month is open.
func (b Books) Closed(month string) *Closing {
	for _, c := range b.Closings {
		if c.Month == month {
			return c
		}
	}
	return nil
}

// Last returns the latest closing, or nil if there is none.
func (b Books) Last() *Closing {
	if len(b.Closings) == 0 {
		return nil
	}
	return b.Closings[len(b.Closings)-1]
}

// Next returns the month that is to be closed next. It returns "" if none has been closed yet, since
// any month may be the first.
func (b Books) Next() string {
	last := b.Last()
	if last == nil {
		return ""
	}
	month, _ := time.Parse(MonthLayout, last.Month) // it was written with this layout
	return month.AddDate(0, 1, 0).Format(MonthLayout)
}

// Before returns the books as they were just before a period was closed.
func (b Books) Before(c *Closing) Books {
	closings := 0
	for closings < len(b.Closings) && b.Closings[closings].Month < c.Month {
		closings++
	}
	entries := min(c.Pins.Entries, len(b.Entries))
	return Books{Closings: b.Closings[:closings], Entries: b.Entries[:entries]}
}
