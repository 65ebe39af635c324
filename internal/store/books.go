// Package store defines what the server keeps. Each engine is a folder below,
// and passes the suite in storetest.
package store

import (
	"context"
	"iter"

	"github.com/gputally/gputally/internal/fleet"
)

// Books keeps the records that money is worked out from. A write that returns
// without error survives a crash. It is safe for concurrent use.
type Books interface {
	// Append adds events, and the note if there is one, all or nothing. A note
	// replaces those of the same file name whose time it covers.
	Append(ctx context.Context, events iter.Seq[fleet.Event], note *Note) (Appended, error)
	// Events visits, in order, the entries after a position that scope may see.
	// Only the scope of all accounts sees nodes.
	Events(ctx context.Context, scope fleet.Scope, after int64, visit func(Entry) error) error
	// Notes returns the notes that have warnings. They speak of whole
	// files, so only the scope of all accounts sees them.
	Notes(ctx context.Context, scope fleet.Scope) ([]Note, error)

	// SetPrices makes text the current price book. Earlier ones are kept.
	SetPrices(ctx context.Context, text []byte) error
	// Prices returns the current price book, or nil.
	Prices(ctx context.Context) ([]byte, error)

	Ping(ctx context.Context) error
	Close() error
}

// Entry is one place in the log of events, which only ever grows.
type Entry struct {
	Position int64
	// Version is the same for entries that differ only in when they were
	// observed, as the rows of overlapping dumps do. It counts from 1.
	Version int64
	Event   fleet.Event
}

// Appended counts the events of one Append.
type Appended struct {
	Added int `json:"added"`
	Known int `json:"already_known" doc:"Events whose content was there already."`
}

// Note is what a reader said of an imported file. Statements for the time that
// the file covers repeat it.
type Note struct {
	File     string
	Covers   fleet.Span
	Warnings []string
}
