package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// Samples keeps telemetry and logs. Rows of one table with the same tags and time
// merge: for each field the last value that was written wins. A write that
// returns without error survives a crash. It is safe for concurrent use.
//
// Samples belong to no account, so only the scope of all accounts may read them.
type Samples interface {
	// Write stores tidy rows, apart from those that it rejects. It returns the others
	// as they were stored, in the memory of rows. If it fails, a store of several
	// shards may keep some; writing them again counts each once.
	Write(ctx context.Context, rows []sample.Row) (taken []sample.Row, rejected []sample.Rejection, err error)

	// Query runs one SELECT from a user, within the store's limits.
	Query(ctx context.Context, scope fleet.Scope, query Query) (*Result, error)
	// Logs returns the lines that a search finds, oldest first.
	Logs(ctx context.Context, scope fleet.Scope, search LogSearch) (*LogPage, error)
	// NodeMetrics returns rows of the node table from a time on, newest first: all
	// of them, or the latest of each node.
	NodeMetrics(ctx context.Context, scope fleet.Scope, since time.Time, all bool) ([]NodeMetrics, error)
	Tables(ctx context.Context, scope fleet.Scope) (*Catalog, error)
	// Scan visits raw rows, which are valid only during the call. A key may come more
	// than once, oldest write first, and with more fields than were asked for.
	Scan(ctx context.Context, scope fleet.Scope, scan Scan, visit func(*sample.Row) error) error
	// BeforeDeleting sets what is called before raw rows expire or are dropped.
	BeforeDeleting(hook DeletionHook)

	// SetRetention changes a table's, or with "" that of all tables which have none
	// of their own. What has expired by it is gone when it returns.
	SetRetention(ctx context.Context, table string, change RetentionChange) error
	// Drop deletes a table. A standard one is there again, empty.
	Drop(ctx context.Context, table string) error
	// Compact does at once what is otherwise done in the background.
	Compact(ctx context.Context) error

	// Check reads every file now, and returns those that are damaged.
	Check(ctx context.Context) ([]Damage, error)
	// SetAside takes all damaged files out of their tables, so that the rest can be read.
	SetAside(ctx context.Context) ([]SetAside, error)
	Usage() Usage
	Close() error
}

// SampleOptions configure any sample store. What is zero is the default.
type SampleOptions struct {
	Limits      sample.Limits
	QueryLimits QueryLimits
	Now         func() time.Time
	Log         *slog.Logger
	// AtRest does nothing in the background, so that nothing expires while a store is being moved.
	AtRest bool
}

// OrDefault fills in what is zero.
func (o SampleOptions) OrDefault() SampleOptions {
	if o.Limits, o.QueryLimits, o.Log = o.Limits.OrDefault(), o.QueryLimits.OrDefault(), cmp.Or(o.Log, slog.Default()); o.Now == nil {
		o.Now = time.Now
	}
	return o
}

// Scan chooses rows of a table, from one time up to another.
type Scan struct {
	Table    string
	Fields   []string
	From, To int64
	// Series, if it is set, chooses by tags, which are valid only during the call.
	Series func(tags []sample.Tag) bool
}

// DeletionHook may scan the rows that are about to go. If it fails, they stay.
type DeletionHook func(ctx context.Context, table string, from, to int64) error

// Errors that callers tell apart. A write that fails with the first three may be
// sent again later.
var (
	ErrBusy        = errors.New("the server is busy; try again shortly")
	ErrFull        = errors.New("the disk is full, or nearly; free some space, or shorten the retention")
	ErrUnavailable = errors.New("a database is out of reach; try again shortly")
	ErrScope       = errors.New("samples belong to no account, so a token that is limited to accounts cannot read them")
	ErrNoTable     = errors.New("there is no such table")
	ErrNoSamples   = errors.New("this gputally was built without cgo, so it has no sample store; build it with CGO_ENABLED=1 and a C++ compiler, or name a ClickHouse with --samples")
)

// QueryError is a query that is wrong, not allowed, or over a limit.
type QueryError string

func (e QueryError) Error() string { return string(e) }

// NoTablePrefix starts the error of a query that names a table which is not there.
const NoTablePrefix = "there is no table "

// NoTable is how that error starts for one name.
func NoTable(name string) string { return fmt.Sprintf("%s%.80q; ", NoTablePrefix, name) }

// QueryLimits are hard: a query that passes one is ended, and returns no rows.
type QueryLimits struct {
	Time   time.Duration
	Memory int64 // bytes
	Rows   int
}

// DefaultQueryLimits are what a limit of zero stands for.
var DefaultQueryLimits = QueryLimits{Time: 30 * time.Second, Memory: 512 << 20, Rows: 100_000}

// OrDefault puts the default in the place of each limit that is zero.
func (l QueryLimits) OrDefault() QueryLimits {
	return QueryLimits{cmp.Or(l.Time, DefaultQueryLimits.Time), cmp.Or(l.Memory, DefaultQueryLimits.Memory), cmp.Or(l.Rows, DefaultQueryLimits.Rows)}
}

// Dialect is whose SQL a store takes.
type Dialect string

// The dialects.
const (
	DuckDB     Dialect = "duckdb"
	ClickHouse Dialect = "clickhouse"
)

// Query is a SELECT, and the tables that it may use beside the samples.
type Query struct {
	SQL     string
	Parquet bool
	// Since and Until, unless they are zero, hide the samples before and after them.
	Since, Until time.Time
	// Records returns one of sample.RecordTables.
	Records func(name string) (*Relation, error)
}

// Relation is a table from outside the store.
type Relation struct {
	// Version changes when the rows do.
	Version int64
	Columns []RelationColumn
	// Rows yields values as SQL would cast them from text; "" is null.
	Rows iter.Seq[[]string]
}

// RelationColumn has an SQL type.
type RelationColumn struct{ Name, Type string }

// Result is the answer to a Query. Its JSON is public.
type Result struct {
	Columns []string        `json:"columns"`
	Types   []string        `json:"types"`
	Rows    json.RawMessage `json:"rows" doc:"A list of lists. Decimals are strings, and times are RFC 3339 in UTC."`
	// Parquet is a whole file, in place of the rest.
	Parquet []byte `json:"-"`
}

// LogSearch finds log lines.
type LogSearch struct {
	// Words must each be in the message, as whole words in any letter case. One
	// that ends with * is the start of a word.
	Words []string
	// Equal gives the value of columns: component, container, namespace, pod, stream.
	Equal    map[string]string
	From, To time.Time // zero is no bound
	// Only, if it is not nil, hides the lines of all others.
	Only *LogSources
	// Job, if it is not nil, leaves only that job's lines.
	Job *LogJob
	// Skip passes over some of the latest lines.
	Skip int
	// After, if it is not nil, asks for the first lines that were stored after a
	// LogPage's Next, in that order. Otherwise the latest lines are returned.
	After *int64
	Limit int
}

// LogPage is the answer to a LogSearch. Its JSON is public.
type LogPage struct {
	Lines []LogLine `json:"lines"`
	Next  int64     `json:"next,string" doc:"Pass as after to get the lines that are stored from now on."`
	// The server fills in the rest.
	Earlier     *string `json:"earlier" doc:"Pass as before to get the lines before these. Null if there are none."`
	PodsLeftOut int     `json:"pods_left_out,omitempty" doc:"With tails, the job's pods beyond the first 16."`
}

// LogLine is a row of the log table.
type LogLine struct {
	Time      time.Time `json:"time"`
	Component *string   `json:"component"`
	Container *string   `json:"container"`
	Namespace *string   `json:"namespace"`
	Pod       *string   `json:"pod"`
	Stream    *string   `json:"stream"`
	Message   *string   `json:"message"`
}

// NodeMetrics is a row of the node table, under TensorFusion's JSON names.
type NodeMetrics struct {
	NodeName                           *string   `json:"nodeName"`
	PoolName                           *string   `json:"poolName"`
	AllocatedTflops                    *float64  `json:"allocatedTflops"`
	AllocatedTflopsPercent             *float64  `json:"allocatedTflopsPercent"`
	AllocatedVramBytes                 *float64  `json:"allocatedVramBytes"`
	AllocatedVramPercent               *float64  `json:"allocatedVramPercent"`
	AllocatedTflopsPercentToVirtualCap *float64  `json:"allocatedTflopsPercentToVirtualCap"`
	AllocatedVramPercentToVirtualCap   *float64  `json:"allocatedVramPercentToVirtualCap"`
	RawCost                            *float64  `json:"rawCost" doc:"As its writer sent it. Statements do not use it."`
	GPUCount                           *int64    `json:"gpuCount"`
	LastRecordTime                     time.Time `json:"lastRecordTime"`
}

// NodeFloats are the node table's columns for the floats of NodeMetrics, in their order.
var NodeFloats = []string{
	"allocated_tflops", "allocated_tflops_percent", "allocated_vram_bytes", "allocated_vram_percent",
	"allocated_tflops_percent_virtual", "allocated_vram_percent_virtual", "raw_cost",
}

// Targets returns where to scan node, pool, the NodeFloats and gpu_count.
func (n *NodeMetrics) Targets() []any {
	return []any{
		&n.NodeName, &n.PoolName, &n.AllocatedTflops, &n.AllocatedTflopsPercent, &n.AllocatedVramBytes, &n.AllocatedVramPercent,
		&n.AllocatedTflopsPercentToVirtualCap, &n.AllocatedVramPercentToVirtualCap, &n.RawCost, &n.GPUCount,
	}
}

// Retention is how long raw rows and their roll-ups are kept. Zero is the default.
type Retention struct {
	Raw    sample.Retention `json:"raw,omitempty"`
	Hourly sample.Retention `json:"hourly,omitempty"`
}

// Or returns what applies to a table with this retention, given that of all tables.
func (r Retention) Or(all Retention) Retention {
	return Retention{cmp.Or(r.Raw, all.Raw, sample.DefaultRetention), cmp.Or(r.Hourly, all.Hourly, sample.Forever)}
}

// With returns the retention after a change.
func (r Retention) With(change RetentionChange) Retention {
	return Retention{*cmp.Or(change.Raw, &r.Raw), *cmp.Or(change.Hourly, &r.Hourly)}
}

// RetentionChange leaves what is nil as it is.
type RetentionChange struct{ Raw, Hourly *sample.Retention }

// Catalog lists the tables.
type Catalog struct {
	Dialect Dialect
	Default Retention
	Tables  []TableInfo
}

// TableInfo describes a table. Rows counts those that are yet to be merged too.
type TableInfo struct {
	sample.Table
	Retention   Retention // as it applies
	Own         Retention // as it was set for this table
	Rows, Bytes int64
}

// UnknownBytes is the free space of an engine that does not tell it.
const UnknownBytes = -1

// Usage is what the store takes now.
type Usage struct {
	Tables, Series, Files            int
	RawBytes, HourlyBytes, FreeBytes int64
	JournalBytes, JournalRows        int64 // of what is yet to be put in files
	WaitingWrites, RunningQueries    int
	Damaged                          []Damage // as far as is known
}
