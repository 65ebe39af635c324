package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse/sqlguard"
)

const (
	// longTimeLimit is for a statement that may go through a day of a large fleet.
	longTimeLimit = 30 * time.Minute
	// spillBytes is how much memory grouping or sorting takes before it goes to disk.
	spillBytes = 256 << 20
)

var (
	identifier = sqlguard.Identifier
	literal    = sqlguard.Literal
)

func commaList(items []string) string { return strings.Join(items, ", ") }

func unionAll(selects []string) string { return strings.Join(selects, " UNION ALL ") }

// settings returns those that every statement gets, whatever the user's profile says.
func (c *cluster) settings(h *host) ch.Settings {
	settings := ch.Settings{
		// A shard that is down must give an error, and not a partial answer.
		"skip_unavailable_shards":          0,
		"connect_timeout_with_failover_ms": int(c.timeout.Milliseconds() / 4),
		"receive_timeout":                  int(6 * c.timeout / time.Second),
		// The SELECT that defines a wide table is long.
		"max_query_size":            16 << 20,
		"max_ast_elements":          1_000_000,
		"max_expanded_ast_elements": 4_000_000,

		"max_bytes_before_external_group_by": spillBytes,
		"max_bytes_before_external_sort":     spillBytes,
	}
	for _, name := range c.disabledSettings {
		settings[name] = 0
	}
	// A write waits for every replica, so that a query sees it whichever replica it reads. While we are
	// still connecting, the host's shard is not known yet.
	if h.shard < len(c.shards) && len(c.shards[h.shard]) > 1 {
		settings["insert_quorum"] = len(c.shards[h.shard])
		settings["insert_quorum_timeout"] = int(c.timeout.Milliseconds())
	}
	return settings
}

// withTimeLimit runs a call to a host, and classifies its error. A long call ends early if its host, or a
// whole shard, stops answering.
func (c *cluster) withTimeLimit(
	outer context.Context, h *host, limit time.Duration, call func(context.Context) error,
) error {
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	timer := time.AfterFunc(limit, func() { cancel(errNoAnswer) })
	defer timer.Stop()
	if limit > c.timeout {
		go c.cancelOnOutage(ctx, h, cancel)
	}

	err := call(ctx)
	cause := context.Cause(ctx)
	switch {
	case err == nil:
		return nil
	case outer.Err() != nil:
		return context.Cause(outer)
	case errors.Is(cause, store.ErrUnavailable):
		return cause
	default:
		return classify(h, cmp.Or(cause, err))
	}
}

// cancelOnOutage keeps checking the cluster until ctx ends.
func (c *cluster) cancelOnOutage(ctx context.Context, h *host, cancel context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(c.timeout / 2):
		}
		if err := c.checkReachable(ctx, h); err != nil {
			cancel(err)
		}
	}
}

// checkReachable returns store.ErrUnavailable unless a host answers, and so does some replica of each shard.
func (c *cluster) checkReachable(ctx context.Context, needed *host) error {
	errs := errorsOnEach(c.all, func(h *host) error { return c.queryRow(ctx, h, "SELECT 1", new(uint8)) })
	down := map[*host]error{}
	for i, h := range c.all {
		if errors.Is(errs[i], store.ErrUnavailable) {
			down[h] = errs[i]
		}
	}
	if down[needed] != nil {
		return down[needed]
	}
	for _, replicas := range c.shards {
		if !slices.ContainsFunc(replicas, func(h *host) bool { return down[h] == nil }) {
			return down[replicas[0]]
		}
	}
	return nil
}

// exec runs a short statement that returns no rows.
func (c *cluster) exec(ctx context.Context, h *host, sql string) error {
	return c.execWithin(ctx, h, c.timeout, sql)
}

func (c *cluster) execWithin(ctx context.Context, h *host, limit time.Duration, sql string) error {
	return c.withTimeLimit(ctx, h, limit, func(ctx context.Context) error {
		return h.owner.Exec(ch.Context(ctx, ch.WithSettings(c.settings(h))), sql)
	})
}

// execOnShards runs a long statement once on each shard.
func (c *cluster) execOnShards(ctx context.Context, sql string) error {
	return onEach(c.writers(), func(h *host) error { return c.execWithin(ctx, h, longTimeLimit, sql) })
}

// queryRow scans the only row of a short query.
func (c *cluster) queryRow(ctx context.Context, h *host, sql string, into ...any) error {
	return c.queryHost(ctx, h, statement{sql: sql}, func(rows driver.Rows) error { return rows.Scan(into...) })
}

// count counts the rows of a FROM clause, which must start with a space.
func (c *cluster) count(ctx context.Context, h *host, from string) (uint64, error) {
	var count uint64
	err := c.queryRow(ctx, h, "SELECT count()"+from, &count)
	return count, err
}

// queryStrings returns the rows of a short query of one column.
func (c *cluster) queryStrings(ctx context.Context, h *host, sql string) ([]string, error) {
	var values []string
	err := c.queryHost(ctx, h, statement{sql: sql}, func(rows driver.Rows) error {
		var value string
		err := rows.Scan(&value)
		values = append(values, value)
		return err
	})
	return values, err
}

// statement is a query, and how it is to be run.
type statement struct {
	sql string
	// limit is the URL's timeout if it is zero.
	limit    time.Duration
	settings ch.Settings
	// tables are sent along with the query.
	tables []*ext.Table
	// untrusted SQL runs read-only, as the reader if there is one.
	untrusted bool
	// onColumns, if it is set, is called before any row.
	onColumns func([]driver.ColumnType)
}

func longQuery(sql string) statement { return statement{sql: sql, limit: longTimeLimit} }

// queryHost calls visit for each row of a query. An error from visit is returned as it is.
func (c *cluster) queryHost(ctx context.Context, h *host, s statement, visit func(driver.Rows) error) error {
	pool := h.owner
	settings := c.settings(h)
	maps.Copy(settings, s.settings)
	if s.untrusted {
		if h.reader != nil {
			pool = h.reader
		} else {
			settings["readonly"] = 1
		}
	}

	var visitErr error
	err := c.withTimeLimit(ctx, h, cmp.Or(s.limit, c.timeout), func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ch.Context(ctx, ch.WithSettings(settings), ch.WithExternalTable(s.tables...)))
		defer cancel()
		rows, err := pool.Query(ctx, s.sql)
		if err != nil {
			return err
		}
		if s.onColumns != nil {
			s.onColumns(rows.ColumnTypes())
		}
		for rows.Next() {
			visitErr = visit(rows)
			if visitErr != nil {
				cancel() // Otherwise closing would read all the remaining rows.
				break
			}
		}
		return cmp.Or(rows.Close(), rows.Err())
	})
	return cmp.Or(visitErr, err)
}

// queryCluster is like queryHost, for a query of all shards. If the coordinator is unavailable, the next
// replica takes over, unless rows have been visited already.
func (c *cluster) queryCluster(ctx context.Context, s statement, visit func(driver.Rows) error) error {
	var err error
	for range c.shards[0] {
		turn := c.coordinatorTurn.Load()
		hasVisited := false
		err = c.queryHost(ctx, c.coordinator(turn), s, func(rows driver.Rows) error {
			hasVisited = true
			return visit(rows)
		})
		if !errors.Is(err, store.ErrUnavailable) {
			break
		}
		c.coordinatorTurn.CompareAndSwap(turn, turn+1)
		if hasVisited {
			break
		}
	}
	return err
}

// insert sends the rows that fill appends as one block, which a host stores whole or not at all.
func (c *cluster) insert(
	ctx context.Context, h *host, table string, columns []string, fill func(driver.Batch) error,
) error {
	sql := "INSERT INTO " + table + " (" + commaList(columns) + ")"
	return c.withTimeLimit(ctx, h, c.timeout, func(ctx context.Context) error {
		batch, err := h.owner.PrepareBatch(ch.Context(ctx, ch.WithSettings(c.settings(h))), sql)
		if err != nil {
			return err
		}
		if err := fill(batch); err != nil {
			return errors.Join(err, batch.Abort())
		}
		return batch.Send()
	})
}

// insertRows is like insert, for rows that are ready.
func (c *cluster) insertRows(ctx context.Context, h *host, table string, columns []string, rows [][]any) error {
	return c.insert(ctx, h, table, columns, func(batch driver.Batch) error {
		for _, row := range rows {
			if err := batch.Append(row...); err != nil {
				return err
			}
		}
		return nil
	})
}
