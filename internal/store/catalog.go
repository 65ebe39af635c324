package store

import (
	"cmp"

	"github.com/gputally/gputally/internal/model/sample"
)

// Retention is how long raw rows and their hourly roll-ups are kept. A zero field is not set.
type Retention struct {
	Raw    sample.Retention `json:"raw,omitempty"`
	Hourly sample.Retention `json:"hourly,omitempty"`
}

// Or returns the retention that applies to a table: its own setting r, or else the setting for all
// tables, or else the built-in default.
func (r Retention) Or(all Retention) Retention {
	return Retention{
		Raw:    cmp.Or(r.Raw, all.Raw, sample.DefaultRetention),
		Hourly: cmp.Or(r.Hourly, all.Hourly, sample.Forever),
	}
}

// With returns the retention after a change.
func (r Retention) With(change RetentionChange) Retention {
	if change.Raw != nil {
		r.Raw = *change.Raw
	}
	if change.Hourly != nil {
		r.Hourly = *change.Hourly
	}
	return r
}

// RetentionChange holds new settings. A nil field leaves that setting as it is.
type RetentionChange struct{ Raw, Hourly *sample.Retention }

// Catalog lists the tables of a sample store.
type Catalog struct {
	Dialect Dialect
	// Default applies to the tables that have no retention of their own.
	Default Retention
	Tables  []TableInfo
}

// TableInfo describes a table.
type TableInfo struct {
	sample.Table
	// Retention is what applies to the table, and Own is what was set for it alone.
	Retention, Own Retention
	// Rows includes rows that are yet to be merged, so it may count duplicates.
	Rows  int64
	Bytes int64
}

// UnknownBytes is the free space of an engine that does not report it.
const UnknownBytes = -1

// Usage is the current size and load of a sample store.
type Usage struct {
	Tables, Series, Files            int
	RawBytes, HourlyBytes, FreeBytes int64
	// The journal holds the rows that are not yet in files.
	JournalBytes, JournalRows     int64
	WaitingWrites, RunningQueries int
	// Damaged lists the damage that has been found so far.
	Damaged []Damage
}
