// Package store defines what the server keeps. Each engine is a folder below,
// and passes the suite in storetest.
package store

import (
	"context"
	"iter"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Books keeps the records that money is worked out from. A write that returns
// without error survives a crash. It is safe for concurrent use.
type Books interface {
	Log
	// Append adds events, and the note if there is one, all or nothing. A note
	// replaces those of the same file name whose time it covers. An event that the log has already
	// is logged again if it was observed later, or if either is of an import, which may be withdrawn.
	Append(ctx context.Context, events iter.Seq[fleet.Event], from Source, note *Note) (Appended, error)
	// Versions returns, in no order, each distinct event that has one of the ids, without its observed time.
	Versions(ctx context.Context, ids []string) ([]fleet.Event, error)
	// Notes returns the notes that have warnings. They speak of whole
	// files, so only the scope of all accounts sees them.
	Notes(ctx context.Context, scope fleet.Scope) ([]Note, error)

	// SetPrices makes text the current price book. Earlier ones are kept.
	SetPrices(ctx context.Context, text []byte) error
	// Prices returns the current price book, or nil.
	Prices(ctx context.Context) ([]byte, error)
	// PriceBooks returns every one that was in force, earliest first.
	PriceBooks(ctx context.Context) ([][]byte, error)

	// SetState replaces what is kept under a name, such as a cursor; nil deletes it.
	SetState(ctx context.Context, name string, body []byte) error

	// File keeps body under a name for good. If the name is taken, it changes nothing.
	File(ctx context.Context, name string, body []byte) (added bool, _ error)
	// Filed visits, in order of name, what is filed under those that start with prefix.
	Filed(ctx context.Context, prefix string, visit func(name string, body []byte) error) error

	// MarkDirty notes that samples of some hours are about to be written.
	MarkDirty(ctx context.Context, hours []activity.NodeHour) error
	// Dirty returns the marks.
	Dirty(ctx context.Context) ([]activity.NodeHour, error)
	// SaveActivity replaces that of some hours, and clears some marks, all or nothing.
	// An hour with no devices is deleted. One that was sealed stays so.
	SaveActivity(ctx context.Context, hours []activity.Hour, clean []activity.NodeHour) error
	// SealActivity notes that samples of the hours that span overlaps may be gone.
	SealActivity(ctx context.Context, span fleet.Span) error
	// Activity visits hours by node and then by time. Like samples, they belong to no account.
	Activity(ctx context.Context, scope fleet.Scope, query ActivityQuery, visit func(activity.Hour) error) error
	// ActivityExtents returns the time from each node's first hour to the end of its last.
	ActivityExtents(ctx context.Context, scope fleet.Scope) (map[string]fleet.Span, error)
	// WatchedNodes returns those that have an hour which an agent saw.
	WatchedNodes(ctx context.Context, scope fleet.Scope) ([]string, error)

	// Ping succeeds only while this process may write.
	Ping(ctx context.Context) error
	Close() error
}

// Log is as much of the books as a standby reads.
type Log interface {
	// Events visits, in order, the entries after a position that scope may see.
	// Only the scope of all accounts sees what is not a job.
	Events(ctx context.Context, scope fleet.Scope, after int64, visit func(Entry) error) error
	// States returns, in order of name, what is kept under those that start with prefix.
	States(ctx context.Context, prefix string) ([][]byte, error)
}

// ActivityQuery chooses the hours that a span overlaps.
type ActivityQuery struct {
	Span   fleet.Span
	Node   *string // nil is all
	Sealed bool    // only those that are
}

// Entry is one place in the log of events, which only ever grows.
type Entry struct {
	Position int64
	// Version is the same for entries that differ only in when they were
	// observed, as the rows of overlapping dumps do. It counts from 1.
	Version int64
	Event   fleet.Event
	// Source is zero for an event that was recorded before sources were.
	Source Source
}

// Source says who sent the events of one Append.
type Source struct {
	// Number is given by the books, and grows with each Append. It counts from 1.
	Number   int64
	Sender   string
	Received fleet.Time
	// File is the name of the file, if it was an import.
	File string
}

// TheServer is the sender of what a server finds out for itself.
const TheServer = "the server"

// Appended counts the events of one Append.
type Appended struct {
	Added int `json:"added"`
	Known int `json:"already_known" doc:"Events whose content was there already."`
	// Source is the number that the events were logged under, if any was.
	Source int64 `json:"-"`
}

// Note is what a reader said of an imported file. Statements for the time that
// the file covers repeat it.
type Note struct {
	File     string
	Covers   fleet.Span
	Warnings []string
}
