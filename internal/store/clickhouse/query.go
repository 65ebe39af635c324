package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse/sqlguard"
)

const maxQueries = 8

func (s *Store) describeEngine(ctx context.Context) error {
	s.engine.HasDateTime64 = s.current
	s.engine.Databases = []string{"system", "information_schema"} // a user with few grants may not see them listed
	for table, names := range map[string]*[]string{"databases": &s.engine.Databases, "table_functions": &s.engine.TableFunctions} {
		err := s.each(ctx, s.all[0], statement{sql: "SELECT lower(name) FROM system." + table}, func(rows driver.Rows) error {
			*names = append(*names, "")
			return rows.Scan(&(*names)[len(*names)-1])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// reading is one query's view of the store.
type reading struct {
	*Store
	query    store.Query
	checked  *sqlguard.Query
	held     []*snapshot
	external []*ext.Table
}

// Query implements store.Samples.
func (s *Store) Query(ctx context.Context, scope fleet.Scope, query store.Query) (_ *store.Result, err error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	r := &reading{Store: s, query: query}
	if r.checked, err = sqlguard.Check(query.SQL, s.engine); err != nil {
		return nil, err
	}
	defer func() { s.release(r.held...) }()
	selects := map[string]string{}
	for _, name := range r.checked.Tables {
		if selects[name], err = r.define(name); err != nil {
			return nil, err
		}
	}
	sql, err := r.checked.Spell(selects)
	if err != nil {
		return nil, err
	}
	a := &answer{asParquet: query.Parquet}
	if err := s.limited(ctx, statement{sql: sql, tables: r.external, untrusted: true, header: a.begin}, a.add); err != nil {
		return nil, err
	}
	return a.finish()
}

// define returns the SELECT that a table's name stands for.
func (r *reading) define(name string) (string, error) {
	var relation *store.Relation
	var err error
	switch folded := sample.FoldSQL(name); {
	case name == sqlguard.TablesTable || name == sqlguard.ColumnsTable:
		relation, err = r.listing(name == sqlguard.ColumnsTable)
	case slices.Contains(sample.RecordTables, folded) && r.query.Records != nil:
		relation, err = r.query.Records(folded)
	default:
		return r.sampleView(name)
	}
	if err != nil {
		return "", err
	}
	return r.attach(relation)
}

func (r *reading) sampleView(name string) (string, error) {
	r.mutex.Lock()
	definition, hourly, ok := r.schema.Lookup(name)
	if ok {
		r.held = append(r.held, r.hold(r.tables[definition.Name]))
	}
	r.mutex.Unlock()
	if !ok {
		return "", store.UnknownTable(name, r.names())
	}
	until := r.query.Until
	if !until.IsZero() {
		until = until.Truncate(time.Microsecond).Add(time.Microsecond)
	}
	view := r.rawView
	if hourly {
		view = r.hourlyView
	}
	return view(r.held[len(r.held)-1], between(r.query.Since, until), r.checked.Reads), nil
}

func (r *reading) names() (names []string) {
	if r.query.Records != nil {
		names = slices.Clone(sample.RecordTables)
	}
	for _, t := range r.definitions() {
		names = append(names, t.SQL, t.SQL+sample.HourlySuffix)
	}
	return names
}

func (s *Store) definitions() []sample.Table {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.schema.Tables()
}

// limited runs a query of all shards within the limits of users' queries.
func (s *Store) limited(outer context.Context, query statement, visit func(driver.Rows) error) error {
	select {
	case s.queries <- struct{}{}:
		defer func() { <-s.queries }()
	case <-time.After(store.MaxQueueing):
		return store.ErrBusy
	case <-outer.Done():
		return outer.Err()
	}
	limits, count := s.QueryLimits, 0
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	defer time.AfterFunc(limits.Time, func() { cancel(limits.OverTime()) }).Stop()
	query.limit, query.settings = longTime, ch.Settings{
		"max_execution_time": int(limits.Time/time.Second) + 1, "max_memory_usage": int(limits.Memory), "join_use_nulls": 1,
		"max_bytes_before_external_group_by": int(limits.Memory / 3), "max_bytes_before_external_sort": int(limits.Memory / 3),
	}
	err := s.gather(ctx, query, func(rows driver.Rows) error {
		if count++; count > limits.Rows {
			return limits.OverRows()
		}
		return visit(rows)
	})
	return s.blame(outer, err)
}

var sqlInMessage = regexp.MustCompile(`(?s)[.,:]? ?\b((In|in) scope|(in|while processing) query|While processing|Stack trace)\b.*?(\. Maybe you meant|$)`)

// blame makes a store.QueryError of what is not the cluster's fault. A shard that
// dies or falls silent can show as any error, or as the time limit.
func (s *Store) blame(ctx context.Context, err error) error {
	exception, fromEngine := errors.AsType[*ch.Exception](err)
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, store.ErrUnavailable), errors.Is(err, store.ErrBusy), errors.Is(err, store.ErrFull):
		return err
	case !fromEngine && errors.As(err, new(store.QueryError)) && !errors.Is(err, s.QueryLimits.OverTime()):
		return err
	}
	if away := s.reach(ctx, s.shards[0][int(s.coordinator.Load())%len(s.shards[0])]); away != nil {
		return away
	}
	message := err.Error()
	switch {
	case codeOf(err) == codeTimeLimit:
		return s.QueryLimits.OverTime()
	case codeOf(err) == codeMemoryLimit:
		return s.QueryLimits.OverMemory()
	case fromEngine: // the SQL that it quotes is not what the user wrote
		message = sqlInMessage.ReplaceAllString(strings.TrimPrefix(exception.Message, "DB::Exception: "), "$4")
	}
	return store.QueryError(cmp.Or(strings.ToValidUTF8(message[:min(len(message), 2000)], ""), "the query failed"))
}
