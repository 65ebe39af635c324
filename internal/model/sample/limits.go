package sample

import (
	"cmp"
	"math"
)

// Limits bounds how much writers can make a store keep track of.
type Limits struct {
	Tables  int
	Columns int // of one table
	Series  int // that are written to in one hour, in all the tables that are not gputally's own
}

// DefaultLimits suits a Prometheus that watches a large cluster.
var DefaultLimits = Limits{Tables: 10_000, Columns: 500, Series: 1_000_000}

// OrDefault returns l with the default in place of each limit that is zero.
func (l Limits) OrDefault() Limits {
	return Limits{
		Tables:  cmp.Or(l.Tables, DefaultLimits.Tables),
		Columns: cmp.Or(l.Columns, DefaultLimits.Columns),
		Series:  cmp.Or(l.Series, DefaultLimits.Series),
	}
}

const (
	// maxMeanColumns bounds the columns of all tables together, far below Tables times Columns.
	maxMeanColumns = 50
	// extraExporterTables is how far dcgm-exporter's tables may exceed the limit on tables.
	extraExporterTables = 500
	// reservedStepColumns is how many columns of the table of steps cannot be taken by runs' custom metrics.
	reservedStepColumns = 100
)

// forFamily returns the limits that apply to a family of tables. gputally's own never get less than the defaults.
func (l Limits) forFamily(family tableFamily) Limits {
	if family == otherTables {
		return l
	}
	own := Limits{
		Tables:  math.MaxInt32, // there are only a few, with fixed names
		Columns: max(l.Columns, DefaultLimits.Columns),
		Series:  max(l.Series, DefaultLimits.Series),
	}
	// Anyone can make up a name that starts as dcgm-exporter's do, so those still need a limit.
	if family == exporterTables {
		own.Tables = l.Tables + extraExporterTables
	}
	return own
}

// totalColumns is the limit on the columns of all tables together.
func (l Limits) totalColumns() int { return max(l.Tables*maxMeanColumns, l.Columns) }
