package wire

import (
	"cmp"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/store"
)

// SQLRequest is a query.
type SQLRequest struct {
	SQL    string `json:"sql" doc:"One SELECT, in the dialect of the sample store: DuckDB's or ClickHouse's."`
	Format string `json:"format,omitempty" enum:"json,csv,table,parquet"`
}

// Retention says how long rows are kept.
type Retention struct {
	Retention       string `json:"retention,omitempty" doc:"Of raw rows, such as 12h, 30d, 2y or forever. In a request, default undoes an earlier setting."`
	HourlyRetention string `json:"hourly_retention,omitempty" doc:"Of their roll-ups."`
}

// Change reads the retentions that r names.
func (r Retention) Change() (store.RetentionChange, error) {
	raw, errRaw := parseRetention(r.Retention)
	hourly, errHourly := parseRetention(r.HourlyRetention)
	return store.RetentionChange{Raw: raw, Hourly: hourly}, cmp.Or(errRaw, errHourly)
}

// parseRetention returns nil to leave a retention as it is, and the zero value to go back to the default.
func parseRetention(text string) (*sample.Retention, error) {
	switch text {
	case "":
		return nil, nil
	case "default":
		return new(sample.Retention), nil
	}
	retention, err := sample.ParseRetention(text)
	return &retention, err
}

// RetentionRequest changes what it names, and leaves the rest.
type RetentionRequest struct {
	Table string `json:"table,omitempty" doc:"Default: all tables that have no retention of their own."`
	Retention
}

// TableList is the sample tables, and the retention of those that have none of their own.
type TableList struct {
	Retention
	Tables []Table `json:"tables"`
}

// Table describes a sample table.
type Table struct {
	Name    string `json:"name" doc:"Its name in SQL."`
	Written string `json:"written_as" doc:"Its name in writes. It differs from name where SQL could not tell two tables apart."`
	Retention
	Rows    int64    `json:"rows" doc:"Raw rows, with repeats that are yet to be merged."`
	Bytes   int64    `json:"bytes" doc:"The size of its files. The newest rows are not in them yet."`
	Columns []Column `json:"columns"`
}

// Column describes a column of a sample table.
type Column struct {
	Name    string `json:"name"`
	Written string `json:"written_as"`
	Role    string `json:"role" enum:"tag,field,time"`
	Type    string `json:"type"`
}

// SetAsideList is the damaged files that were taken out of their tables.
type SetAsideList struct {
	Files []store.SetAside `json:"files"`
}

// Snapshot is the latest rows of the tables that are being written to.
type Snapshot struct {
	Time   time.Time       `json:"time"`
	Tables []SnapshotTable `json:"tables" doc:"Those that were written to in the last ten minutes."`
}

// SnapshotTable has the page of a table's latest rows that was asked for.
type SnapshotTable struct {
	ingest.LiveTable
	LatestCount int `json:"latest_count" doc:"Before offset and limit, which apply to each table's latest rows."`
}
