package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// NodeMetrics implements store.Samples.
func (s *Store) NodeMetrics(ctx context.Context, scope fleet.Scope, since time.Time, all bool) ([]store.NodeMetrics, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	t := s.holdNamed(sample.NodeTable)
	defer s.release(t)
	sql := "SELECT " + t.valueOf("node") + " AS node, " + t.valueOf("pool") + " AS pool"
	for _, field := range store.NodeFloats {
		sql += fmt.Sprintf(", if(isFinite(ifNull(%s, 0)), %[1]s, NULL)", t.valueOf(field))
	}
	sql += ", " + t.valueOf("gpu_count") + ", time FROM (" + t.merged(allColumns(t.Table), spans{between(since, time.Time{})}) + ") ORDER BY time DESC, node, pool"
	if !all {
		sql += " LIMIT 1 BY node, pool"
	}
	nodes := []store.NodeMetrics{}
	err := s.limited(ctx, statement{sql: sql}, func(rows driver.Rows) error {
		var n store.NodeMetrics
		var at int64
		err := rows.Scan(append(n.Targets(), &at)...)
		n.LastRecordTime = asSeen(at)
		nodes = append(nodes, n)
		return err
	})
	if err != nil {
		return nil, err
	}
	return nodes, nil
}

// asSeen has the precision of times in SQL.
func asSeen(nanoseconds int64) time.Time { return time.UnixMicro(nanoseconds / 1000).UTC() }

var logColumns = []string{"component", "container", "namespace", "pod", "stream", "message"}

// Logs implements store.Samples. A line's place in the order is its sequence number.
func (s *Store) Logs(ctx context.Context, scope fleet.Scope, search store.LogSearch) (*store.LogPage, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	held := s.holdNamed(sample.LogTable)
	defer s.release(held)
	t, page, order := *held, &store.LogPage{Lines: []store.LogLine{}, Next: held.lastSeq}, "time DESC, written DESC"
	where, err := t.logConditions(search)
	if err != nil {
		return nil, err
	}
	if after := search.After; after != nil {
		page.Next, order, where = max(page.Next, *after), "written", append(where, fmt.Sprint("written > ", *after))
		t.Segments = those(t.Segments, func(seg segment) bool { return seg.ID > *after }) // ids and sequence numbers are of one count
	}
	list := "time, written"
	for _, name := range logColumns {
		list += ", " + t.valueOf(name)
	}
	lines := t.merged(columnsWhere(t.Table, func(c sample.Column) bool { return slices.Contains(logColumns, c.SQL) }), spans{between(search.From, search.To)})
	sql := fmt.Sprintf("SELECT %s FROM (%s) WHERE %s ORDER BY %s LIMIT %d, %d", list, lines, strings.Join(where, " AND "), order, search.Skip, search.Limit)
	var last int64
	err = s.limited(ctx, statement{sql: sql}, func(rows driver.Rows) error {
		var l store.LogLine
		var at int64
		err := rows.Scan(&at, &last, &l.Component, &l.Container, &l.Namespace, &l.Pod, &l.Stream, &l.Message)
		l.Time = asSeen(at)
		page.Lines = append(page.Lines, l)
		return err
	})
	if err != nil {
		return nil, err
	}
	if search.After == nil {
		slices.Reverse(page.Lines)
	} else if len(page.Lines) == search.Limit {
		page.Next = last
	}
	return page, nil
}

func (s *snapshot) logConditions(search store.LogSearch) ([]string, error) {
	where := []string{"1"}
	for _, name := range slices.Sorted(maps.Keys(search.Equal)) {
		if !slices.Contains(logColumns, name) {
			return nil, store.QueryError(fmt.Sprintf("the log has no column %.80q", name))
		}
		where = append(where, "ifNull("+s.valueOf(name)+" = "+literal(search.Equal[name])+", 0)")
	}
	matches := func(pattern string) string {
		// ClickHouse first looks for a pattern's plain text, in 18.16 with no regard
		// for (?i). An alternative, which never matches, keeps it from that.
		return "ifNull(match(" + s.valueOf("message") + ", " + literal("("+pattern+")|$a") + "), 0)"
	}
	namespace := "ifNull(" + s.valueOf("namespace") + ", '')"
	pod := "ifNull(" + s.valueOf("pod") + ", '')"
	if search.Only != nil {
		where = append(where, search.Only.Condition(namespace, pod, literal))
	}
	if search.Job != nil {
		where = append(where, search.Job.Condition(namespace, pod, literal, matches))
	}
	for _, word := range search.Words {
		where = append(where, matches(store.WordPattern(word)))
	}
	return where, nil
}
