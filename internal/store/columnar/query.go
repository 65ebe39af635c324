package columnar

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
)

// Query implements store.Samples.
func (s *Store) Query(ctx context.Context, scope fleet.Scope, query store.Query) (*store.Result, error) {
	return s.run(ctx, scope, &reading{Store: s, query: query})
}

// reading is one query's view of the store.
type reading struct {
	*Store
	query store.Query
	// ours is set for our own queries, which see the order of log lines.
	ours bool

	plan      sandbox.Plan
	scratch   string
	snapshots map[string]*snapshot
	held      []*stored
	temporary []*stored
	// position is that of the newest record that the snapshots hold.
	position int64
}

// snapshot is a table at one moment, with its journal as parts too.
type snapshot struct {
	sample.Table
	parts []*stored
	// read are the files that its view names.
	read []file
}

func (s *Store) run(ctx context.Context, scope fleet.Scope, r *reading) (*store.Result, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	r.snapshots = map[string]*snapshot{}
	return s.queries.Run(ctx, sandbox.Query{SQL: r.query.SQL, Parquet: r.query.Parquet, Views: r.views, Done: func() {
		s.release(r.held)
		s.discard(r.temporary)
	}})
}

// views defines the tables that a query names.
func (r *reading) views(ctx context.Context, plan sandbox.Plan, scratch string) (views []sandbox.View, _ error) {
	r.plan, r.scratch = plan, scratch
	defined := map[string]bool{}
	for _, name := range plan.Tables {
		view, err := r.view(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case view == nil && !slices.Contains(plan.Declared, name):
			return nil, store.UnknownTable(name, r.names())
		case view != nil:
			views, defined[view.Name] = append(views, *view), true
		}
	}
	if !plan.ListsTables {
		return views, nil
	}
	for _, name := range r.names() {
		if !defined[name] {
			view, err := r.emptyView(ctx, name)
			if err != nil {
				return nil, err
			}
			views = append(views, *view)
		}
	}
	return views, nil
}

func (r *reading) names() (names []string) {
	if r.query.Records != nil {
		names = slices.Clone(sample.RecordTables)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, t := range r.schema.Tables() {
		names = append(names, t.SQL, t.SQL+sample.HourlySuffix)
	}
	return names
}

func (r *reading) lookup(name string) (definition sample.Table, hourly, ok bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.schema.Lookup(name)
}

// view returns nil if there is no such table.
func (r *reading) view(ctx context.Context, name string) (*sandbox.View, error) {
	if slices.Contains(sample.RecordTables, name) && r.query.Records != nil {
		return r.recordView(ctx, name, true)
	}
	definition, hourly, ok := r.lookup(name)
	if !ok {
		return nil, nil
	}
	if r.snapshots[definition.Name] == nil {
		taken, err := r.snapshot(ctx, definition)
		if err != nil {
			return nil, explain(err)
		}
		if _, _, ok := r.lookup(name); !ok {
			return nil, nil // it was dropped meanwhile, and must not pass for empty
		}
		r.snapshots[definition.Name] = taken
	}
	whole := r.snapshots[definition.Name]
	needed := &snapshot{Table: whole.Table, parts: r.inWindow(whole, name, hourly)}
	view := needed.view(r.plan, hourly, r.ours)
	if err := r.verify(ctx, needed.read); err != nil {
		return nil, err
	}
	if since := r.query.Since; !since.IsZero() {
		view.SQL = fmt.Sprintf("FROM (%s) WHERE %s >= %s", view.SQL, identifier(definition.TimeColumn), timestamp(since))
	}
	if until := r.query.Until; !until.IsZero() {
		view.SQL = fmt.Sprintf("FROM (%s) WHERE %s <= make_timestamp(%d)", view.SQL, identifier(definition.TimeColumn), until.UnixMicro())
	}
	return view, nil
}

// inWindow returns the parts that may have rows, or rows of hours, that the query needs of the view of a name.
func (r *reading) inWindow(whole *snapshot, name string, hourly bool) []*stored {
	unit := sample.Millisecond
	if hourly {
		unit = sample.Hour
	}
	first, last := r.plan.Window(name, whole.Table)
	if !r.query.Since.IsZero() {
		first = max(first, r.query.Since.UnixMicro())
	}
	if !r.query.Until.IsZero() {
		last = min(last, r.query.Until.UnixMicro())
	}
	return those(whole.parts, func(p *stored) bool {
		times := p.span(unit)
		return times.last/1000 >= first && times.first/1000 <= last
	})
}

// emptyView has only the right columns, for a query that lists tables.
func (r *reading) emptyView(ctx context.Context, name string) (*sandbox.View, error) {
	if slices.Contains(sample.RecordTables, name) {
		return r.recordView(ctx, name, false)
	}
	definition, hourly, ok := r.lookup(name)
	if !ok {
		return nil, store.ErrBusy // it was dropped a moment ago
	}
	return (&snapshot{Table: definition}).view(sandbox.Plan{AllColumns: true}, hourly, false), nil
}

// worthAFile is the weight of a journal that a query moves to files for good,
// rather than copy it each time.
const worthAFile = 2 << 20

func (r *reading) snapshot(ctx context.Context, definition sample.Table) (*snapshot, error) {
	r.mutex.Lock()
	t := r.tables[definition.Name]
	r.mutex.Unlock()
	if t == nil {
		return &snapshot{Table: definition}, nil
	}
	r.tidyFor(ctx, t)

	t.flushing.Lock()
	defer t.flushing.Unlock()
	r.mutex.Lock()
	taken, records := &snapshot{Table: definition, parts: slices.Clone(t.parts)}, slices.Clone(t.records)
	if !t.dropped {
		taken.Table, _ = r.schema.Table(t.name)
	}
	for _, p := range taken.parts {
		p.readers++
	}
	r.held = append(r.held, taken.parts...)
	r.mutex.Unlock()

	for all := len(records); len(records) > 0; {
		first := firstRecords(records, flushWeight)
		parts, err := r.writeRecords(ctx, taken.Table, first, r.scratchPart, func(series iter.Seq[part.Extent]) bool {
			return len(records) == all && r.frontierOf(t).isBehind(series)
		})
		if err != nil {
			return nil, err
		}
		taken.parts, r.temporary, records = append(taken.parts, parts...), append(r.temporary, parts...), records[len(first):]
	}
	if n := len(taken.parts); n > 0 {
		r.position = max(r.position, taken.parts[n-1].position>>orderBits)
	}
	return taken, nil
}

// scratchPart never uses a name again, since DuckDB caches what files hold.
func (r *reading) scratchPart(position int64) (*stored, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return &stored{position: position, scratch: filepath.Join(r.scratch, fmt.Sprintf("%d.parquet", r.nextID()))}, nil
}

// tidyFor does the chores without which a query would be slow or lack memory. The
// answer is right even if they fail, as on a full disk; the background reports that.
func (r *reading) tidyFor(ctx context.Context, t *table) {
	if r.lacksSpace() {
		return
	}
	r.mutex.Lock()
	heavy := t.weight >= worthAFile
	r.mutex.Unlock()
	overlaps := func() bool { return overlapOf(r.rawParts(t), 1).isHeavy() }
	if heavy && r.flushAll(ctx, t) != nil || !overlaps() {
		return
	}
	// The merge goes on if the query gives up, or each try would start from nothing.
	done := make(chan struct{})
	r.running.Go(func() {
		defer close(done)
		_ = r.locked(t, func() error {
			if err := r.mergeYoung(r.background, t); err != nil || !overlaps() {
				return err
			}
			return r.compact(r.background, t, true)
		})
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
}
