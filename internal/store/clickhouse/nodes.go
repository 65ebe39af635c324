package clickhouse

import (
	"context"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// NodeMetrics implements store.Samples.
func (s *Store) NodeMetrics(
	ctx context.Context, scope fleet.Scope, since time.Time, all bool,
) ([]store.NodeMetrics, error) {
	if !scope.All() {
		return nil, store.ErrScope
	}
	t := s.holdNamed(sample.NodeTable)
	defer s.release(t)

	nodes := []store.NodeMetrics{}
	err := s.queryWithinLimits(ctx, statement{sql: t.nodeQuery(since, all)}, func(rows driver.Rows) error {
		var node store.NodeMetrics
		var nanoseconds int64
		if err := rows.Scan(append(node.ScanTargets(), &nanoseconds)...); err != nil {
			return err
		}
		node.LastRecordTime = visibleTime(nanoseconds)
		nodes = append(nodes, node)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return nodes, nil
}

func (s *snapshot) nodeQuery(since time.Time, all bool) string {
	columns := []string{s.visibleValueOf("node") + " AS node", s.visibleValueOf("pool") + " AS pool"}
	for _, field := range store.NodeFloats {
		// An infinity becomes null, since JSON has no such number.
		columns = append(columns, fmt.Sprintf("if(isFinite(ifNull(%s, 0)), %[1]s, NULL)", s.visibleValueOf(field)))
	}
	columns = append(columns, s.visibleValueOf("gpu_count"), "time")

	rows := s.mergedRows(allColumns(s.Table), spans{between(since, time.Time{})})
	sql := "SELECT " + commaList(columns) + " FROM (" + rows + ") ORDER BY time DESC, node, pool"
	if !all {
		sql += " LIMIT 1 BY node, pool"
	}
	return sql
}

// visibleTime cuts a time to microseconds, as SQL shows it.
func visibleTime(nanoseconds int64) time.Time { return time.UnixMicro(nanoseconds / 1000).UTC() }
