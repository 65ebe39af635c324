package columnar

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// selectRows runs a query of ours. For each row it decodes the values into the
// pointers that next returns.
func (s *Store) selectRows(ctx context.Context, scope fleet.Scope, sql string, next func() []any) (position int64, _ error) {
	r := &reading{Store: s, query: store.Query{SQL: sql}, ours: true}
	result, err := s.run(ctx, scope, r)
	var rows []json.RawMessage
	if err == nil {
		err = json.Unmarshal(result.Rows, &rows)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		err = json.Unmarshal(rows[i], new(next()))
	}
	return r.position, err
}

func timestamp(t time.Time) string { return fmt.Sprintf("make_timestamp(%d)", t.UnixMicro()) }

// NodeMetrics implements store.Samples.
func (s *Store) NodeMetrics(ctx context.Context, scope fleet.Scope, since time.Time, all bool) ([]store.NodeMetrics, error) {
	sql := "SELECT node, pool"
	for _, field := range store.NodeFloats {
		sql += fmt.Sprintf(", CASE WHEN isfinite(%s) THEN %[1]s END", field)
	}
	sql += ", gpu_count, ts FROM " + sample.NodeTable + " WHERE ts >= " + timestamp(since)
	if !all {
		sql += " QUALIFY row_number() OVER (PARTITION BY node, pool ORDER BY ts DESC) = 1"
	}
	nodes := []store.NodeMetrics{}
	_, err := s.selectRows(ctx, scope, sql+" ORDER BY ts DESC, node, pool", func() []any {
		nodes = append(nodes, store.NodeMetrics{})
		n := &nodes[len(nodes)-1]
		return append(n.Targets(), &n.LastRecordTime)
	})
	return nodes, err
}

// Logs implements store.Samples.
func (s *Store) Logs(ctx context.Context, scope fleet.Scope, search store.LogSearch) (*store.LogPage, error) {
	where, order := logConditions(search), "greptime_timestamp DESC, _order DESC"
	page := &store.LogPage{Lines: []store.LogLine{}}
	if search.After != nil {
		page.Next, order = *search.After, "_order"
		where = append(where, fmt.Sprintf("_order > %d", page.Next))
		if s.newestPosition(sample.LogTable) <= page.Next>>orderBits && page.Next == lastOrder(page.Next>>orderBits) && scope.All() {
			return page, nil // following a quiet log starts no query
		}
	}
	var last int64
	position, err := s.selectRows(ctx, scope, fmt.Sprintf(
		"SELECT greptime_timestamp, component, container, namespace, pod, stream, message, _order FROM %s WHERE %s ORDER BY %s LIMIT %d OFFSET %d",
		sample.LogTable, strings.Join(where, " AND "), order, search.Limit, search.Skip), func() []any {
		page.Lines = append(page.Lines, store.LogLine{})
		l := &page.Lines[len(page.Lines)-1]
		return []any{&l.Time, &l.Component, &l.Container, &l.Namespace, &l.Pod, &l.Stream, &l.Message, &last}
	})
	if page.Next = max(page.Next, lastOrder(position)); search.After == nil {
		slices.Reverse(page.Lines)
	} else if len(page.Lines) == search.Limit {
		page.Next = last
	}
	return page, err
}

func lastOrder(position int64) int64 { return (position+1)<<orderBits - 1 }

func (s *Store) newestPosition(name string) int64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch t := s.tables[name]; {
	case t != nil && len(t.records) > 0:
		return t.records[len(t.records)-1].position
	case t != nil && len(t.parts) > 0:
		return t.parts[len(t.parts)-1].position >> orderBits
	}
	return 0
}

func logConditions(search store.LogSearch) []string {
	where := []string{"true"}
	for _, column := range slices.Sorted(maps.Keys(search.Equal)) {
		where = append(where, identifier(column)+" = "+literal(search.Equal[column]))
	}
	if search.Only != nil {
		where = append(where, search.Only.Condition("coalesce(namespace, '')", "coalesce(pod, '')", literal))
	}
	if search.Job != nil {
		matches := func(pattern string) string { return "regexp_matches(message, " + literal(pattern) + ")" }
		where = append(where, search.Job.Condition("coalesce(namespace, '')", "coalesce(pod, '')", literal, matches))
	}
	if !search.From.IsZero() {
		where = append(where, "greptime_timestamp >= "+timestamp(search.From))
	}
	if !search.To.IsZero() {
		where = append(where, "greptime_timestamp < "+timestamp(search.To))
	}
	for _, word := range search.Words {
		match := "regexp_matches(message, " + literal(store.WordPattern(word)) + ")"
		if stem := strings.TrimSuffix(word, "*"); len(stem) == utf8.RuneCountInString(stem) {
			// This is several times faster than the pattern, and spares it most lines.
			match = "CASE WHEN contains(lower(message), " + literal(strings.ToLower(stem)) + ") THEN " + match + " END"
		}
		where = append(where, match)
	}
	return where
}
