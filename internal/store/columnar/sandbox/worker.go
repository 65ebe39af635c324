//go:build cgo && unix

package sandbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	_ "github.com/duckdb/duckdb-go/v2" // the driver

	"github.com/gputally/gputally/internal/store"
)

// Available reports whether this build has DuckDB.
const Available = true

// This is here and not in main, so that every program with a sample store is its
// own worker, tests included.
func init() {
	if os.Getenv(workerVariable) == "" {
		return
	}
	// Ctrl-C reaches us too, but the server lets queries finish. A file that grows
	// too large should be an error.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGXFSZ)
	if serve() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

type worker struct {
	settings
	db *sql.DB
	// conn has the transaction of the query that was planned last, until that is run.
	conn *sql.Conn
}

func serve() error {
	var w worker
	in, out := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	if err := in.Decode(&w.settings); err != nil {
		return err
	}
	requests := make(chan request)
	go func() {
		for {
			var r request
			if in.Decode(&r) != nil { // the server is gone, perhaps in mid-query
				_ = os.RemoveAll(w.Scratch)
				os.Exit(0)
			}
			requests <- r
		}
	}()
	ctx := context.Background()
	if err := w.open(ctx); err != nil {
		return err
	}
	for r := range requests {
		answer, err := w.answer(ctx, r)
		if err != nil {
			answer = reply{Refusal: w.explain(err)}
		}
		if err := out.Encode(answer); err != nil {
			return err
		}
		if err != nil && strings.Contains(err.Error(), "INTERNAL Error") {
			return err // DuckDB is of no more use
		}
	}
	return nil
}

// increase(value, ts) is an aggregate: how much a counter grew, allowing for resets.
const increase = `CREATE MACRO growth_of(l) AS list_sum(list_transform(l[2:], lambda x, i: CASE WHEN x >= l[i] THEN x - l[i] ELSE x END));
	CREATE MACRO increase(v, t) AS growth_of(list(v ORDER BY t) FILTER (WHERE v IS NOT NULL))`

func (w *worker) open(ctx context.Context) (err error) {
	// Give way to the server for the CPU and for memory, and write no large file.
	// DuckDB's threads inherit the priority of this one, to which init is tied.
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, 0, 10)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	debug.SetMemoryLimit(w.Limits.Memory / 4)
	err = errors.Join(
		syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: store.MaxResultBytes, Max: store.MaxResultBytes}),
		syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}))
	if err != nil {
		return err
	}
	threads := max(1, min(int64(runtime.GOMAXPROCS(0)), w.Limits.Memory>>27))
	if w.db, err = sql.Open("duckdb", fmt.Sprintf("?threads=%d&autoinstall_known_extensions=false&autoload_known_extensions=false", threads)); err != nil {
		return err
	}
	w.db.SetMaxIdleConns(0) // each query's views end with its connection
	_, err = w.db.ExecContext(ctx, fmt.Sprintf(`%s;
		SET memory_limit = '%dKiB'; SET temp_directory = ''; SET GLOBAL TimeZone = 'UTC';
		SET GLOBAL parquet_metadata_cache = true; SET enable_external_file_cache = false;
		SET allowed_directories = [%s, %s]; SET enable_external_access = false; SET lock_configuration = true`,
		increase, w.Limits.Memory*3/4>>10, Literal(w.TablesDir+"/"), Literal(w.Scratch+"/")))
	return err
}

func (w *worker) answer(ctx context.Context, r request) (reply, error) {
	if r.Run {
		defer w.endQuery()
		return w.run(ctx, r)
	}
	plan, err := w.plan(ctx, r.SQL)
	return reply{Plan: plan}, err
}

func (w *worker) beginQuery(ctx context.Context) (err error) {
	w.endQuery()
	if w.conn, err = w.db.Conn(ctx); err != nil {
		return err
	}
	_, err = w.conn.ExecContext(ctx, "BEGIN TRANSACTION READ ONLY")
	return err
}

func (w *worker) endQuery() {
	if w.conn != nil {
		_ = w.conn.Close() // it has changed nothing
		w.conn = nil
	}
}

func (w *worker) plan(ctx context.Context, query string) (Plan, error) {
	if err := w.beginQuery(ctx); err != nil {
		return Plan{}, err
	}
	var serialized string
	if err := w.conn.QueryRowContext(ctx, "SELECT json_serialize_sql(?::VARCHAR)::VARCHAR", query).Scan(&serialized); err != nil {
		return Plan{}, err
	}
	plan, err := check(serialized)
	if err != nil || evaluateBounds(ctx, w.conn, &plan) == nil {
		return plan, err
	}
	// The query itself says what is wrong with a bound, if anything is. The error has ended the transaction.
	for i := range plan.Uses {
		plan.Uses[i].Bounds = nil
	}
	return plan, w.beginQuery(ctx)
}

func (w *worker) run(ctx context.Context, r request) (answer reply, err error) {
	conn := w.conn
	for _, view := range r.Views {
		if _, err := conn.ExecContext(ctx, "CREATE TEMP VIEW "+Identifier(view.Name)+" AS "+view.SQL); err != nil {
			return answer, err
		}
	}
	if answer.Result.Columns, answer.Result.Types, err = describe(conn, r.SQL); err != nil {
		return answer, err
	}
	// In a string, no comment or bracket of the query can reach the limit.
	limited := fmt.Sprintf(" FROM query(%s) LIMIT %d", Literal(r.SQL), w.Limits.Rows+1)
	if r.Parquet {
		answer.Result.Parquet, err = w.asParquet(ctx, conn, limited)
	} else {
		answer.Result.Rows, err = w.asJSON(ctx, conn, limited, answer.Result.Types)
	}
	return answer, err
}

func (w *worker) explain(err error) string {
	message := strings.TrimPrefix(err.Error(), "database/sql/driver: ")
	switch {
	case strings.Contains(message, "Out of Memory Error"):
		return w.Limits.OverMemory().Error()
	case strings.Contains(message, "File too large"):
		return store.ErrTooLarge.Error()
	}
	return cmp.Or(strings.ToValidUTF8(message[:min(len(message), 2000)], ""), "the query failed")
}
