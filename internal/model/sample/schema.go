package sample

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/text/words"
)

// Limits bound what writers can make a store keep track of.
type Limits struct {
	Tables  int
	Columns int // of one table
	Series  int // written to in one hour, in all the tables that are not gputally's own
}

// DefaultLimits suit a Prometheus that watches a large cluster.
var DefaultLimits = Limits{Tables: 10_000, Columns: 500, Series: 1_000_000}

// OrDefault puts the default in the place of each limit that is zero.
func (l Limits) OrDefault() Limits {
	return Limits{cmp.Or(l.Tables, DefaultLimits.Tables), cmp.Or(l.Columns, DefaultLimits.Columns), cmp.Or(l.Series, DefaultLimits.Series)}
}

const (
	maxNameBytes = 256
	// meanColumns bounds all tables together, far below Tables times Columns.
	meanColumns = 50
	// ownTablesRoom is kept for dcgm-exporter's tables, and ownStepColumns for what is not a run's own number.
	ownTablesRoom  = 500
	ownStepColumns = 100
)

// RecordTables are the names that SQL gives to the books' records.
var RecordTables = []string{"jobs", "holds"}

// Schema is the tables of a store. It decides which rows they take, and grows
// to fit them. It is not safe for concurrent use.
type Schema struct {
	limits  Limits
	tables  map[string]*growingTable
	bySQL   map[string]string // a table's name, by its folded name in SQL
	names   Names
	columns int
	series  seriesCounter
	days    dayCounter
}

// NewSchema starts from tables that were stored, and adds the standard ones.
func NewSchema(stored []Table, limits Limits) *Schema {
	s := &Schema{limits: limits, tables: map[string]*growingTable{}, bySQL: map[string]string{}, names: Names{}, series: seriesCounter{seed: maphash.MakeSeed()}}
	for _, name := range slices.Concat(RecordTables, slices.Collect(maps.Keys(aliases))) {
		s.names.Claim(name)
	}
	for _, t := range slices.Concat(stored, Standard) {
		if s.tables[t.Name] == nil {
			s.names.Claim(t.SQL, HourlySuffix)
			s.put(newGrowingTable(t))
		}
	}
	return s
}

func (s *Schema) put(t *growingTable) {
	if old := s.tables[t.Name]; old != nil {
		s.columns -= len(old.Columns)
	}
	s.tables[t.Name], s.bySQL[FoldSQL(t.SQL)], s.columns = t, t.Name, s.columns+len(t.Columns)
}

// Table returns the table that writers call name.
func (s *Schema) Table(name string) (Table, bool) {
	if t := s.tables[Canonical(name)]; t != nil {
		return t.Table, true
	}
	return Table{}, false
}

// Lookup returns the table that SQL calls name, or whose roll-up it does.
func (s *Schema) Lookup(name string) (_ Table, hourly, ok bool) {
	if name = FoldSQL(name); s.bySQL[name] == "" {
		name, hourly = strings.CutSuffix(name, HourlySuffix)
	}
	t, ok := s.Table(s.bySQL[name])
	return t, hourly, ok
}

// Find returns the table that SQL, or else writers, call name.
func (s *Schema) Find(name string) (Table, bool) {
	if t, _, ok := s.Lookup(name); ok && t.SQL == name {
		return t, true
	}
	return s.Table(name)
}

// Len counts the tables.
func (s *Schema) Len() int { return len(s.tables) }

// Tables returns them all, by name.
func (s *Schema) Tables() []Table {
	tables := make([]Table, 0, len(s.tables))
	for _, t := range s.tables {
		tables = append(tables, t.Table)
	}
	slices.SortFunc(tables, func(a, b Table) int { return cmp.Compare(a.SQL, b.SQL) })
	return tables
}

// Drop forgets a table. A standard one is as it was at the start.
func (s *Schema) Drop(name string) {
	if i := slices.IndexFunc(Standard, func(t Table) bool { return t.Name == name }); i >= 0 {
		s.put(newGrowingTable(Standard[i]))
	} else if t := s.tables[name]; t != nil {
		s.columns -= len(t.Columns)
		delete(s.tables, name)
		delete(s.bySQL, FoldSQL(t.SQL))
		delete(s.names, FoldSQL(t.SQL))
		delete(s.names, FoldSQL(t.SQL+HourlySuffix))
	}
}

// Series counts those that were written to in this hour.
func (s *Schema) Series() int { return s.series.count() }

// Admit fits tidy rows to their tables, and the tables to them. It returns the
// rows that were taken, in place, and the names of the tables that changed. A
// rejected row changes nothing.
func (s *Schema) Admit(rows []Row, now time.Time) (taken []Row, rejected []Rejection, changed map[string]bool) {
	s.series.advance(now)
	s.days.advance(now)
	scattered := s.days.isScattered(rows)
	taken, changed = rows[:0], map[string]bool{}
	for i := range rows {
		row := &rows[i]
		if scattered && !s.days.isRecent(row) {
			rejected = append(rejected, *row.reject(TooManyDays, "the rows that came with this one are of more than %s; send fewer days at a time", words.Count(maxDaysInAWrite, "day")))
		} else if rejection := s.admit(row, changed); rejection != nil {
			rejected = append(rejected, *rejection)
		} else {
			taken = append(taken, *row)
		}
	}
	return taken, rejected, changed
}

func (s *Schema) admit(row *Row, changed map[string]bool) *Rejection {
	row.Table = Canonical(row.Table)
	t := s.tables[row.Table]
	if t != nil && t.standard {
		t.followStandard(row)
	}

	var of family
	if t != nil {
		of = t.family
	} else {
		of = familyOf(row.Table)
	}
	limits := s.limitsOf(of)
	series, digest := s.series.setOf(row, of), row.SeriesDigest(s.series.seed)
	if len(series.current) >= limits.Series && !series.has(digest) {
		return row.reject(TooManySeries, "this is a new series, and the limit of %s in an hour is reached", words.Count(limits.Series, "set")+" of tags")
	}
	if !s.days.hasRoom(row, of) {
		return row.reject(TooManyDays, "this is a new day of its table, and too many days with few rows were begun in this hour; send it again in an hour")
	}

	if t == nil || !t.takes(row) {
		grown, rejection := s.grow(t, row, of)
		if rejection != nil {
			return rejection
		}
		s.put(grown)
		changed[grown.Name] = true
	}
	series.current[digest] = struct{}{}
	s.days.add(row, of)
	return nil
}

// limitsOf never gives our own tables less than the defaults.
func (s *Schema) limitsOf(of family) Limits {
	if of == otherTables {
		return s.limits
	}
	own := Limits{
		Tables:  s.limits.Tables + ownTablesRoom,
		Columns: max(s.limits.Columns, DefaultLimits.Columns),
		Series:  max(s.limits.Series, DefaultLimits.Series),
	}
	// Anyone can make up a name that starts as dcgm-exporter's do. The others are few, and fixed.
	if of != exporterTables {
		own.Tables = math.MaxInt32
	}
	return own
}

// grow returns a table that takes the row, in place of t, which may be nil.
func (s *Schema) grow(t *growingTable, row *Row, of family) (*growingTable, *Rejection) {
	limits := s.limitsOf(of)
	before := Table{Name: strings.Clone(row.Table), TimeColumn: "ts"}
	switch {
	case t != nil:
		before = t.Table
	case !isName(row.Table):
		return nil, row.reject(BadName, notAName)
	case len(s.tables) >= limits.Tables:
		return nil, row.reject(TooManyTables, "this is a new table, and the limit of %s is reached", words.Count(limits.Tables, "table"))
	}
	all := max(limits.Tables*meanColumns, limits.Columns)
	grown := newGrowingTable(before)
	if of == stepTables {
		grown.dropCustomFields(row, limits.Columns-ownStepColumns)
	}
	if rejection := grown.fit(row, limits.Columns); rejection != nil {
		return nil, rejection
	}
	if added := len(grown.Columns) - len(before.Columns); added > 0 && s.columns+added > all {
		return nil, row.reject(TooManyColumns, "the limit of %s in all tables is reached", words.Count(all, "column"))
	}
	if t == nil {
		grown.SQL = s.names.Claim(grown.Name, HourlySuffix)
	}
	return grown, nil
}

const notAName = "a name must be 1 to 256 bytes of UTF-8 with no control characters"

func isName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}
