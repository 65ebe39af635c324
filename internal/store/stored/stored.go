// Package stored has the forms in which every engine keeps the books, so that
// books can move from one to another byte for byte.
package stored

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Sighting is an event's content, and apart from it when that was observed.
type Sighting struct {
	Body     []byte
	Digest   [16]byte
	Account  *string // folded; only a job has one
	Observed fleet.Time
}

// SightingOf takes an event apart.
func SightingOf(event fleet.Event) (s Sighting, err error) {
	if s.Observed = fleet.NoTime; event.Observed != "" {
		t, err := time.Parse(time.RFC3339Nano, event.Observed)
		if err != nil {
			return s, fmt.Errorf("event %s: %w", event.ID, err)
		}
		s.Observed, event.Observed = fleet.At(t), ""
	}
	if event.Job != nil {
		s.Account = new(fleet.Fold(event.Job.Account))
	}
	s.Body, err = json.Marshal(event)
	sum := sha256.Sum256(s.Body)
	s.Digest = [16]byte(sum[:])
	return s, err
}

// Rows is the row that an engine's answer is at.
type Rows interface{ Scan(into ...any) error }

// ScanEntry reads a position, a version, the time observed and a body, and then the number,
// sender, time and file of the source, which are null if there is none.
func ScanEntry(row Rows) (entry store.Entry, _ error) {
	var observed int64
	var source, received sql.NullInt64
	var body, sender, file []byte
	if err := row.Scan(&entry.Position, &entry.Version, &observed, &body, &source, &sender, &received, &file); err != nil {
		return entry, err
	}
	if err := json.Unmarshal(body, &entry.Event); err != nil {
		return entry, fmt.Errorf("event at position %d: %w", entry.Position, err)
	}
	if t := fleet.Time(observed); t.Known() {
		entry.Event.Observed = t.Format(time.UTC)
	}
	entry.Source = store.Source{Number: source.Int64, Sender: string(sender), Received: fleet.Time(received.Int64), File: string(file)}
	return entry, nil
}

// ScanVersion reads a body.
func ScanVersion(row Rows) (event fleet.Event, _ error) {
	var body []byte
	if err := row.Scan(&body); err != nil {
		return event, err
	}
	return event, json.Unmarshal(body, &event)
}

// ScanNote reads a file, the two ends of what it covers, and its warnings.
func ScanNote(row Rows) (note store.Note, _ error) {
	var file, warnings []byte
	if err := row.Scan(&file, &note.Covers.From, &note.Covers.To, &warnings); err != nil {
		return note, err
	}
	note.File = string(file)
	return note, json.Unmarshal(warnings, &note.Warnings)
}

// PackHour returns the devices of an hour.
func PackHour(hour activity.Hour) []byte { return s2.Encode(nil, hour.Encode()) }

// ScanHour reads a node, an hour and its packed devices.
func ScanHour(row Rows) (hour activity.Hour, _ error) {
	var node, packed []byte
	if err := row.Scan(&node, &hour.Hour, &packed); err != nil {
		return hour, err
	}
	text, err := s2.Decode(nil, packed)
	if hour.Node = string(node); err == nil {
		err = hour.Decode(text)
	}
	if err != nil {
		return hour, fmt.Errorf("the activity of %q at %d: %w", hour.Node, hour.Hour, err)
	}
	return hour, nil
}

// SplitHours parts the hours to save from those to delete.
func SplitHours(hours []activity.Hour) (saved []activity.Hour, emptied []activity.NodeHour) {
	for _, h := range hours {
		if len(h.Devices) > 0 {
			saved = append(saved, h)
		} else {
			emptied = append(emptied, h.NodeHour)
		}
	}
	return saved, emptied
}

// HoursOf returns the bounds of the starts of the hours that span overlaps.
func HoursOf(span fleet.Span) []any {
	return []any{int64(activity.HourOf(max(span.From, fleet.MinTime))), int64(span.To)}
}

// Table is one that the books have in every engine.
type Table struct {
	Name    string
	Columns []string
	// Order is the columns that tell its rows apart.
	Order string
}

// The tables of the log.
var (
	Versions = Table{"versions", []string{"version", "id", "digest", "account", "body"}, "version"}
	Events   = Table{"events", []string{"position", "version", "observed", "source"}, "position"}
	Sources  = Table{"sources", []string{"source", "sender", "received", "file"}, "source"}
)

// Tables is all of them.
var Tables = []Table{
	Versions, Events, Sources,
	{"notes", []string{"file", "covers_from", "covers_to", "warnings"}, "file, covers_from, covers_to"},
	{"price_books", []string{"position", "text"}, "position"},
	{"states", []string{"name", "body"}, "name"},
	{"filings", []string{"name", "body"}, "name"},
	{"dirty_hours", []string{"hour", "node"}, "hour, node"},
	{"activity", []string{"node", "hour", "watched", "sealed", "devices"}, "node, hour"},
}

// Source is books that can be read as tables.
type Source interface {
	// Count counts a table's rows.
	Count(ctx context.Context, table Table) (int64, error)
	// Rows visits them in order, but for the first few. Each value is nil, an int64 or a []byte.
	Rows(ctx context.Context, table Table, skip int64, visit func([]any) error) error
}
