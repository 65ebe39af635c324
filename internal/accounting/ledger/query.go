// Package ledger turns settled records and a price book into statements. It is
// pure: the same records and query always give the same answer.
package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// Query says which statement to draw up. Start from NewQuery.
type Query struct {
	// Window is open at an end that is NoTime or Forever.
	Window fleet.Span
	// OpenUntil is how far a job with no end and no elapsed time counts, if
	// that is later than when it was last seen.
	OpenUntil fleet.Time
	Zone      *time.Location
	By        []Key
	Where     map[Key][]string // any of the values of every key
	Scope     fleet.Scope
	Prices    *pricing.Book
	// Spread adds the cost of unallocated GPUs to the lines, in proportion.
	Spread bool
	// Unallocated makes a line of that cost instead.
	Unallocated bool
	// Usage is nil if no activity is to be used.
	Usage usage.Source
	// Rules are for findings, and Now tells which of them are ongoing.
	Rules Rules
	Now   fleet.Time
	// SoFar leaves out the capacity of the part of the window that is still to come.
	SoFar bool
	// Offset and Limit choose the lines to return; a Limit of 0 is all.
	Offset, Limit int
}

// NewQuery asks for all the records by account, in UTC, without prices.
func NewQuery() Query {
	return Query{
		Window: fleet.Span{From: fleet.NoTime, To: fleet.Forever}, OpenUntil: fleet.NoTime, Now: fleet.NoTime,
		Zone: time.UTC, By: []Key{Account}, Scope: fleet.AllAccounts(),
	}
}

// Request is a Query as the command line and the API spell it.
type Request struct {
	Month, From, To     string
	Since               string   // a length of time before now, in place of From
	By                  string   // comma-separated keys
	Where               []string // KEY=VALUE
	Accounts            []string // short for account=VALUE
	Spread, Unallocated bool
	// Live uses what is known now, even of a period that is closed.
	Live bool
	// UntilSeen stops a job with no end where it was last seen, not with the window.
	UntilSeen bool
	// SoFar is that of Query. The month "this" implies it.
	SoFar         bool
	Offset, Limit int
}

// Query checks r. Its times are in zone, or are offsets from origin.
func (r Request) Query(zone *time.Location, origin, now fleet.Time) (Query, error) {
	q := NewQuery()
	q.Zone, q.Spread, q.Offset, q.Limit = zone, r.Spread, r.Offset, r.Limit
	if q.Unallocated, q.Now = r.Unallocated, now; r.Spread && r.Unallocated {
		return q, errors.New("unallocated cost is either spread or on a line of its own")
	} else if r.Offset < 0 || r.Limit < 0 {
		return q, errors.New("offset and limit cannot be negative")
	}
	if err := r.setWindow(&q, origin, now); err != nil {
		return q, err
	}
	if q.SoFar = r.SoFar || r.Month == "this"; r.UntilSeen {
		q.OpenUntil = fleet.NoTime
	}
	if r.By != "" {
		q.By = nil
		for name := range strings.SplitSeq(r.By, ",") {
			key, err := ParseKey(name)
			if err != nil {
				return q, fmt.Errorf("by: %w", err)
			}
			if !slices.Contains(q.By, key) {
				q.By = append(q.By, key)
			}
		}
	}
	q.Where = map[Key][]string{}
	for _, account := range r.Accounts {
		q.Where[Account] = append(q.Where[Account], literal.Text([]byte(account)))
	}
	for _, filter := range r.Where {
		name, value, found := strings.Cut(filter, "=")
		if !found {
			return q, fmt.Errorf("where: %.40q is not KEY=VALUE, such as account=vision", filter)
		}
		key, err := ParseKey(name)
		if err != nil {
			return q, fmt.Errorf("where: %w", err)
		}
		q.Where[key] = append(q.Where[key], literal.Text([]byte(value)))
	}
	if len(q.By) > maxKeys || len(q.Where) > maxKeys {
		return q, fmt.Errorf("by and where take at most %d keys each", maxKeys)
	}
	return q, nil
}

const maxKeys = 16

func (r Request) setWindow(q *Query, origin, now fleet.Time) (err error) {
	if r.Since != "" {
		length, err := literal.Numbers{}.Duration([]byte(r.Since), fleet.Second)
		if err != nil || length <= 0 || now.Add(-length) < 0 {
			return fmt.Errorf("since: %.40q is not a length of time, such as 15m or 2d", r.Since)
		} else if r.From+r.Month != "" {
			return errors.New("give one of since, from and month")
		}
		q.Window.From = now.Add(-length)
	}
	if r.Month != "" {
		if r.From != "" || r.To != "" {
			return errors.New("give either a month, or from and to")
		}
		q.Window, err = monthWindow(r.Month, q.Zone, now)
		q.OpenUntil = min(q.Window.To, now)
		return err
	}
	if r.From != "" {
		if q.Window.From, err = literal.ParseTime(r.From, q.Zone, origin); err != nil {
			return fmt.Errorf("from: %w", err)
		}
	}
	if r.To != "" {
		if q.Window.To, err = literal.ParseTime(r.To, q.Zone, origin); err != nil {
			return fmt.Errorf("to: %w", err)
		}
		q.OpenUntil = q.Window.To
	}
	if q.Window.Empty() {
		return errors.New("to must be after from; it is the first instant left out")
	}
	return nil
}

func monthWindow(name string, zone *time.Location, now fleet.Time) (fleet.Span, error) {
	year, month, _ := now.In(zone).Date()
	switch name {
	case "this":
	case "last":
		month--
	default:
		t, err := time.Parse("2006-1", name)
		if err != nil || t.Year() < 1970 || t.Year() >= 2200 {
			return fleet.Span{}, fmt.Errorf(`month: %.40q is not YYYY-MM, "this" or "last"`, name)
		}
		year, month = t.Year(), t.Month()
	}
	return fleet.Span{From: fleet.StartOfDay(year, month, 1, zone), To: fleet.StartOfDay(year, month+1, 1, zone)}, nil
}
