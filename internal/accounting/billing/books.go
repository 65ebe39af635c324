// Package billing closes periods, and works out invoices, adjustments and budgets from
// statements. It does no I/O.
package billing

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// Terms are the settings that a period is billed under. Their JSON is stored.
type Terms struct {
	Zone     string         `json:"zone"`
	Prices   string         `json:"prices"`
	Spread   bool           `json:"spread"`
	Accounts accounts.Rules `json:"accounts"`
	Findings findings.Rules `json:"findings"`
	// CreditFaults gives back the time that faults of hardware and drivers cost a job.
	CreditFaults bool `json:"credit_faults"`
	// Edition is that of the defaults which were in force.
	Edition int `json:"edition,omitempty"`
}

// Edition grows when a default changes. In edition 0, a price book that did not mention "slurm_mig" meant "whole".
const Edition = 1

// Period is a month and its terms.
type Period struct {
	Month string     `json:"month"`
	From  fleet.Time `json:"from"`
	To    fleet.Time `json:"to"`
	Terms Terms      `json:"terms"`
}

// Span is the month.
func (p *Period) Span() fleet.Span { return fleet.Span{From: p.From, To: p.To} }

// Query asks for the period's statement by account, as it stands at now.
func (p *Period) Query(now fleet.Time) (q ledger.Query, err error) {
	q = ledger.NewQuery()
	q.Window, q.OpenUntil, q.Now, q.Spread = p.Span(), min(p.To, now), now, p.Terms.Spread
	q.SoFar = true
	if q.Zone, err = literal.Zone(p.Terms.Zone); err == nil && p.Terms.Prices != "" {
		q.Prices, err = pricing.ParseStored("the prices of "+p.Month, []byte(p.Terms.Prices), q.Zone)
	}
	if p.Terms.Edition == 0 {
		q.Prices = q.Prices.WithSlurmMIG("whole")
	}
	return q, err
}

// Pins say what was known when a period was closed. Their JSON is stored.
type Pins struct {
	// Position is that of the last event.
	Position int64 `json:"position"`
	// Events are those that are not in the log: feeds, and what was made of agents' samples.
	Events []fleet.Event `json:"events"`
	// Usage has the digest of each node's days.
	Usage map[string]string `json:"usage"`
	// Entries counts those that were filed.
	Entries int `json:"entries"`
}

// Bill is what a period comes to. Its JSON is stored.
type Bill struct {
	Statement *ledger.Statement `json:"statement"`
	Invoices  []Invoice         `json:"invoices"`
}

// Closing is a closed period. Its JSON is stored, and Digest is that of the stored bytes.
type Closing struct {
	Period
	At       fleet.Time `json:"closed_at"`
	By       string     `json:"closed_by"`
	Reason   string     `json:"reason"`
	Previous string     `json:"previous_digest"`
	Pins     Pins       `json:"pins"`
	// Notes are the warnings of the files that were imported for it.
	Notes []string `json:"notes"`
	// Doubts are those that it was closed in spite of.
	Doubts []string `json:"doubts,omitempty"`
	Bill
	Digest string `json:"-"`

	stored []byte
}

// DigestOf names some bytes.
func DigestOf(body []byte) string {
	sum := sha256.Sum256(body)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// Seal returns the bytes to store: the digest on a line, and then what it is of.
func (c *Closing) Seal() (_ []byte, err error) {
	c.stored, err = json.Marshal(c)
	c.Digest = DigestOf(c.stored)
	return append([]byte(c.Digest+"\n"), c.stored...), err
}

// Unseal reads what Seal returned. Whether the digest fits is for Verify to say.
func Unseal(sealed []byte) (*Closing, error) {
	size := min(len(DigestOf(nil)), len(sealed))
	c := &Closing{Digest: string(sealed[:size]), stored: sealed[min(size+1, len(sealed)):]}
	if err := json.Unmarshal(c.stored, c); err != nil {
		return nil, err
	} else if c.Statement == nil || c.Statement.Currency == nil {
		return nil, errors.New("it has no statement")
	}
	return c, nil
}

// Entry is a manual adjustment, or a correction of a closed period's prices. Its JSON is stored.
type Entry struct {
	// Key, if there is one, makes filing the entry again harmless.
	Key  string     `json:"key,omitempty"`
	Kind string     `json:"kind"`
	At   fleet.Time `json:"at"`
	// Month is the first period that may bill it.
	Month    string `json:"month"`
	Corrects string `json:"corrects,omitempty"`
	Account  string `json:"account,omitempty"`
	Model    string `json:"model,omitempty"`
	Amount   string `json:"amount,omitempty"`
	Currency string `json:"currency"`
	Prices   string `json:"prices,omitempty"`
	By       string `json:"by"`
	Reason   string `json:"reason"`
}

// Books are the closed periods and the entries, each in order. They are never changed in place.
type Books struct {
	Closings []*Closing
	Entries  []Entry
}

// Closed returns the closing of a month, or nil.
func (b Books) Closed(month string) *Closing {
	for _, c := range b.Closings {
		if c.Month == month {
			return c
		}
	}
	return nil
}

// Last returns the latest closing, or nil.
func (b Books) Last() *Closing {
	if len(b.Closings) == 0 {
		return nil
	}
	return b.Closings[len(b.Closings)-1]
}

// Before returns the books as they were just before a period was closed.
func (b Books) Before(c *Closing) Books {
	count := 0
	for count < len(b.Closings) && b.Closings[count].Month < c.Month {
		count++
	}
	return Books{b.Closings[:count], b.Entries[:min(c.Pins.Entries, len(b.Entries))]}
}

// MonthLayout spells the name of a period.
const MonthLayout = "2006-01"

// Next names the period that is to be closed next, or is "" if any may be the first.
func (b Books) Next() string {
	if b.Last() == nil {
		return ""
	}
	month, _ := time.Parse(MonthLayout, b.Last().Month) // we spelt it
	return month.AddDate(0, 1, 0).Format(MonthLayout)
}
