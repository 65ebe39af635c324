package sample

// Column is a tag or a field of a table. Its JSON is stored.
type Column struct {
	// Name is what writers call the column.
	Name string `json:"name"`
	// SQL is what queries call it. That is Name, with a number added if SQL would confuse it with another column.
	SQL  string `json:"sql"`
	Kind Kind   `json:"kind"`
	Tag  bool   `json:"tag,omitempty"`
	// Fixed is set if the column cannot be widened to floats, either because it belongs to a standard table or
	// because it holds an integer that a float would round.
	Fixed bool `json:"fixed,omitempty"`
}

var sqlTypes = [...]string{
	Float: "DOUBLE",
	Int:   "BIGINT",
	Uint:  "UBIGINT",
	Bool:  "BOOLEAN",
	Text:  "VARCHAR",
}

// SQLType returns the name of the type that queries see.
func (c Column) SQLType() string { return sqlTypes[c.Kind] }

// Table is the definition of a table at one moment. Columns are only ever added at the end, and a slice of them is
// never modified in place, so a Table may be kept and shared. Its JSON is stored.
type Table struct {
	// Name is what writers call the table, and SQL is what queries call it, as in Column.
	Name       string   `json:"name"`
	SQL        string   `json:"sql"`
	TimeColumn string   `json:"time_column"`
	Columns    []Column `json:"columns"`
}

// IsLog reports whether t is the table of log lines. In other tables, rows with the same series and time are
// merged into one. In this one they stay apart if they differ.
func (t Table) IsLog() bool { return t.Name == LogTable }

// The columns that the log table has besides those that writers send.
const (
	LineColumn  = "_line"  // a digest of the fields, which is part of the key
	OrderColumn = "_order" // grows with each line that is stored
)

const (
	usualTimeColumn = "ts"
	logTimeColumn   = "greptime_timestamp"
)

// TimeColumns lists the names that a table's time column can have.
var TimeColumns = []string{usualTimeColumn, logTimeColumn}

// Storage engines add columns with these names while they read files, so no writer's column may have them.
const (
	fileIndexColumn = "file_index"
	ageColumn       = "_age"
)

// HourlySuffix is added to the name of a table to name its roll-up, which has one row for each series and hour.
const HourlySuffix = "_hourly"

// Stats lists the statistics that a roll-up keeps of each numeric field, in the order of its columns.
var Stats = []string{"avg", "min", "max", "last", "sum", "count"}

// The columns that every roll-up has.
const (
	RowsColumn  = "samples"
	FirstColumn = "first_ts"
	LastColumn  = "last_ts"
)

// HourlyColumn is a column of a roll-up: either a tag, or one statistic of a field, such as power_watts_max.
type HourlyColumn struct {
	SQL    string
	Source int    // the index of the table's column that it is made from
	Stat   string // "" for a tag
}

// Hourly returns the columns of the table's roll-up, apart from the time and those that every roll-up has. Their
// names stay the same as the table gains columns.
func (t Table) Hourly() []HourlyColumn {
	names := reservedNames(t.TimeColumn, RowsColumn, FirstColumn, LastColumn, ageColumn, fileIndexColumn)
	var columns []HourlyColumn
	for i, column := range t.Columns {
		switch {
		case column.Tag:
			columns = append(columns, HourlyColumn{SQL: names.Claim(column.SQL), Source: i})
		case column.Kind != Text:
			for _, stat := range Stats {
				name := names.Claim(column.SQL + "_" + stat)
				columns = append(columns, HourlyColumn{SQL: name, Source: i, Stat: stat})
			}
		}
	}
	return columns
}
