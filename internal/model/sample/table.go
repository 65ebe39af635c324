package sample

import (
	"strconv"
	"strings"
)

// Column is a tag or a field of a table. Its JSON is stored.
type Column struct {
	// Name is what writers call it. SQL is the same, with a number added if another
	// column has that name in some letter case.
	Name string `json:"name"`
	SQL  string `json:"sql"`
	Kind Kind   `json:"kind"`
	Tag  bool   `json:"tag,omitempty"`
	// Fixed is set if the column cannot widen to floats: its type is promised, or it
	// holds an integer that a float would round.
	Fixed bool `json:"fixed,omitempty"`
}

// SQLType names the type that queries see.
func (c Column) SQLType() string {
	return [...]string{Float: "DOUBLE", Int: "BIGINT", Uint: "UBIGINT", Bool: "BOOLEAN", Text: "VARCHAR"}[c.Kind]
}

// Table describes a table at one moment. Columns are only ever added at the end,
// and a slice of them is never changed in place. Its JSON is stored.
type Table struct {
	Name       string   `json:"name"`
	SQL        string   `json:"sql"`
	TimeColumn string   `json:"time_column"`
	Columns    []Column `json:"columns"`
}

// IsLog reports whether rows of one series and time stay apart when they differ.
func (t Table) IsLog() bool { return t.Name == LogTable }

// Columns that the log table has beside those that writers send.
const (
	LineColumn  = "_line"  // a digest of the fields, which is part of the key
	OrderColumn = "_order" // grows with each line that is stored
)

// TimeColumns are the names that a table's time can have.
var TimeColumns = []string{"ts", "greptime_timestamp"}

// HourlySuffix makes the name of a table's roll-up.
const HourlySuffix = "_hourly"

// FoldSQL is the form in which SQL compares names. It folds only ASCII letters.
func FoldSQL(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// Names hands out names that differ in SQL, which ignores letter case.
type Names map[string]bool

// Claim returns name, or else name_1, name_2 and so on. It also claims the
// result with each suffix.
func (n Names) Claim(name string, suffixes ...string) string {
	suffixes = append([]string{""}, suffixes...)
	for i := 0; ; i++ {
		candidate, free := name, true
		if i > 0 {
			candidate += "_" + strconv.Itoa(i)
		}
		for _, suffix := range suffixes {
			free = free && !n[FoldSQL(candidate+suffix)]
		}
		if free {
			for _, suffix := range suffixes {
				n[FoldSQL(candidate+suffix)] = true
			}
			return candidate
		}
	}
}

// Stats are what a roll-up keeps of each number, in the order of its columns.
var Stats = []string{"avg", "min", "max", "last", "sum", "count"}

// Columns that every roll-up has.
const (
	RowsColumn  = "samples"
	FirstColumn = "first_ts"
	LastColumn  = "last_ts"
)

// HourlyColumn is a column of a roll-up: a tag, or a stat of a field.
type HourlyColumn struct {
	SQL    string
	Source int    // the index of the table's column
	Stat   string // "" for a tag
}

// Hourly lists the columns of the table's roll-up, beside the time and those
// that every roll-up has. The names stay the same as the table gains columns.
func (t Table) Hourly() []HourlyColumn {
	taken := Names{t.TimeColumn: true, RowsColumn: true, FirstColumn: true, LastColumn: true, "_age": true, "file_index": true}
	var columns []HourlyColumn
	for i, c := range t.Columns {
		if c.Tag {
			columns = append(columns, HourlyColumn{taken.Claim(c.SQL), i, ""})
		} else if c.Kind != Text {
			for _, stat := range Stats {
				columns = append(columns, HourlyColumn{taken.Claim(c.SQL + "_" + stat), i, stat})
			}
		}
	}
	return columns
}
