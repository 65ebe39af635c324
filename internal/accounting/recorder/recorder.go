// Package recorder turns the ledger into TensorFusion's three tables, a row for each
// minute. It keeps no counters of its own. It lays what the records say now over what
// they said at its last pass, and writes the rows that differ, so a late fact or a
// restart leaves the sum of raw_cost equal to the statement.
package recorder

import (
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

const (
	// Reach is how far back rows are corrected.
	Reach = fleet.Day
	// catchUp is the longest pause, of the server or of a cluster's feed, that is made up for.
	catchUp = 30 * fleet.Day
)

// Cursor is the minutes that a pass covers. The zero one comes before the first. Its JSON is stored.
type Cursor struct {
	From  fleet.Time `json:"from"`
	Until fleet.Time `json:"until"`
	// Sure is up to when all followed clusters were known then.
	Sure fleet.Time `json:"sure"`
}

// Floor returns the start of t's minute.
func Floor(t fleet.Time) fleet.Time { return fleet.At(t.In(time.UTC).Truncate(time.Minute)) }

// Next returns the cursor of the pass that follows c.
func (c Cursor) Next(f *fleet.Fleet, now fleet.Time) Cursor {
	until := max(Floor(now), c.Until)
	if c == (Cursor{}) {
		c.Sure = until
	}
	next := Cursor{From: max(c.From, Floor(c.Sure).Add(-Reach), until.Add(-catchUp)), Until: until, Sure: until}
	for _, feed := range f.Feeds {
		next.Sure = fleet.Earliest(next.Sure, feed.Seen)
	}
	return next
}

// View is what some records say from an instant on.
type View struct {
	workers map[workerKey][]work
	nodes   map[nodeKey][]load
	pools   map[string][]step
}

// NewView draws one from the records and a price book, which may be nil.
func NewView(f *fleet.Fleet, book *pricing.Book, hardware Hardware, from fleet.Time) *View {
	v := &View{workers: map[workerKey][]work{}, nodes: map[nodeKey][]load{}, pools: map[string][]step{}}
	v.addCharges(f, book, hardware, from)
	v.addPools(f, from)
	return v
}

// Rows gives add the rows that turn what was written of old, up to written, into v over
// a window of whole minutes. A row that is no longer true is set to zero, since
// none can be deleted. old may be nil, and then all are written.
func (v *View) Rows(old *View, written fleet.Time, window fleet.Span, add func(*sample.Row) error) error {
	if old == nil {
		old, written = &View{}, window.From
	}
	p := pass{window, min(max(written, window.From), window.To), add}
	if err := compare(p, old.workers, v.workers, workerRow); err != nil {
		return err
	}
	if err := compare(p, old.nodes, v.nodes, nodeRow); err != nil {
		return err
	}
	return p.comparePools(old.pools, v.pools)
}
