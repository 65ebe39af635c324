package columnar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
)

var identifier, literal = sandbox.Identifier, sandbox.Literal

// Types in which times are read. Queries see microseconds, which all of DuckDB's
// functions take; rows merge only if their nanoseconds agree.
const (
	micros = "TIMESTAMP"
	nanos  = "TIMESTAMP_NS"
)

// scan reads files in the types of a shape, whichever they were written in.
func scan(paths []string, shape *part.Shape, timeType string) string {
	var list, schema, nulls []string
	add := func(name, sqlType string) {
		schema = append(schema, fmt.Sprintf("%s: {name: %[1]s, type: '%s', default_value: NULL}", literal(name), sqlType))
		nulls = append(nulls, "NULL::"+sqlType+" AS "+identifier(name))
	}
	for _, c := range shape.Columns {
		add(c.SQL, c.SQLType())
	}
	if add(shape.TimeColumn, timeType); len(paths) == 0 {
		return "(SELECT " + strings.Join(nulls, ", ") + " WHERE false)"
	}
	for _, path := range paths {
		list = append(list, literal(path))
	}
	return "read_parquet([" + strings.Join(list, ", ") + "], hive_partitioning = false, schema = map{" + strings.Join(schema, ", ") + "})"
}

// paths returns those of the raw files of parts, or of their roll-ups, and notes that the view reads them.
func (s *snapshot) paths(parts []*stored, which func(*stored) file) (paths []string) {
	for _, f := range filesOf(parts, which) {
		paths = append(paths, f.name())
		s.read = append(s.read, f)
	}
	return paths
}

// spans is a set of times.
type spans []span

// maxSpans keeps conditions short. Beyond it the gaps are filled, which costs
// only time.
const maxSpans = 32

func (s spans) joined() (joined spans) {
	for _, next := range slices.SortedFunc(slices.Values(s), func(a, b span) int { return cmp.Compare(a.first, b.first) }) {
		if n := len(joined) - 1; n >= 0 && (next.first <= joined[n].last+1 || len(joined) == maxSpans) {
			joined[n].last = max(joined[n].last, next.last)
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

func (s spans) overlaps(p *stored) bool { return slices.ContainsFunc(s, p.span(1).overlaps) }

// condition is true of the times in a column that are in s.
func (s spans) condition(column string) string {
	terms := []string{"false"}
	for _, one := range s {
		terms = append(terms, fmt.Sprintf("epoch_ns(%s) BETWEEN %d AND %d", column, one.first, one.last))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// overlap says where parts may have rows with the same key.
type overlap struct {
	alone, shared []*stored
	// lesser are the shared parts but the largest of each cluster, so that of any
	// two rows with one key, one is in them.
	lesser []*stored
	times  spans
}

// overlapOf looks at times in whole units. With 1, it leaves out those at which no key can repeat.
func overlapOf(parts []*stored, unit int64) (o overlap) {
	for _, group := range cluster(parts, unit) {
		repeating := those(group[1:], func(p *stored) bool { return !p.fresh || unit > 1 })
		if len(repeating) == 0 {
			o.alone = append(o.alone, group...)
			continue
		}
		largest := slices.MaxFunc(group, func(a, b *stored) int { return cmp.Compare(a.rows, b.rows) })
		o.shared, o.lesser = append(o.shared, group...), append(o.lesser, those(group, func(p *stored) bool { return p != largest })...)
		slices.SortFunc(group, func(a, b *stored) int { return cmp.Compare(a.first, b.first) })
		end := group[0].span(unit).last
		for _, p := range group[1:] {
			shared := span{p.span(unit).first, min(end, p.span(unit).last)}
			if end = max(end, p.span(unit).last); slices.ContainsFunc(repeating, func(r *stored) bool { return r.span(unit).overlaps(shared) }) {
				o.times = append(o.times, shared)
			}
		}
	}
	o.times = o.times.joined()
	return o
}

// isHeavy reports whether merging in a query would take too much memory.
func (o overlap) isHeavy() bool {
	var rows float64
	for _, p := range o.lesser {
		for _, s := range o.times {
			rows += float64(p.rows) * float64(max(0, min(s.last, p.last)-max(s.first, p.first)+1)) / float64(p.last-p.first+1)
		}
	}
	return rows > 100_000 || len(o.shared) > 200
}

// projection is a snapshot with the columns that a query reads.
type projection struct {
	*snapshot
	raw    sample.Table
	hourly []sample.HourlyColumn
}

func (s *snapshot) view(plan sandbox.Plan, hourly, ours bool) *sandbox.View {
	p, read := projection{snapshot: s, raw: s.Table, hourly: s.Hourly()}, make([]bool, len(s.Columns))
	for _, c := range p.hourly {
		read[c.Source] = read[c.Source] || c.Stat == "" || hourly && plan.Reads(c.SQL)
	}
	p.raw.Columns, p.hourly = nil, slices.DeleteFunc(p.hourly, func(c sample.HourlyColumn) bool { return !read[c.Source] })
	for i, c := range s.Columns {
		if read[i] || !hourly && plan.Reads(c.SQL) {
			p.raw.Columns = append(p.raw.Columns, c)
		}
	}
	if hourly {
		return &sandbox.View{Name: s.SQL + sample.HourlySuffix, SQL: p.hourlySQL()}
	}
	var names []string
	for _, tags := range []bool{true, false} {
		for _, c := range p.raw.Columns {
			if c.Tag == tags {
				names = append(names, identifier(c.SQL))
			}
		}
	}
	if names = append(names, identifier(s.TimeColumn)); ours && s.IsLog() {
		names = append(names, sample.OrderColumn)
	}
	return &sandbox.View{Name: s.SQL, SQL: "SELECT " + strings.Join(names, ", ") + " FROM " + p.merged(those(s.parts, (*stored).hasRaw), micros)}
}

// merged reads parts with each key once. Grouping costs tens of times what a scan
// does, so it is kept to the rows whose key another part may have.
func (s projection) merged(parts []*stored, timeType string) string {
	shape, o, time := part.ShapeOf(s.raw), overlapOf(parts, 1), identifier(s.TimeColumn)
	alone := scan(s.paths(o.alone, (*stored).rawFile), shape, timeType)
	if len(o.shared) == 0 {
		return alone
	}
	var all, key, newest []string
	for _, c := range shape.Columns {
		name := identifier(c.SQL)
		if all = append(all, name); c.Tag || c.SQL == sample.LineColumn {
			key, newest = append(key, name), append(newest, name)
		} else {
			newest = append(newest, "arg_max("+name+", file_index)") // it skips nulls
		}
	}
	keys := strings.Join(append(key, time), ", ")
	from := func(parts []*stored) string {
		return " FROM " + scan(s.paths(parts, (*stored).rawFile), shape, nanos) + " AS scanned WHERE "
	}
	selectShared := func(columns []string) string {
		return "SELECT " + strings.Join(append(columns, time+"::"+timeType), ", ") + from(o.shared)
	}
	within := o.times.condition(time)
	contested := "hash(" + keys + ") IN (SELECT hash(" + keys + ")" + from(o.lesser) + within + ")"
	return "(" + strings.Join([]string{
		"FROM " + alone,
		selectShared(all) + "NOT " + within,
		selectShared(all) + within + " AND NOT " + contested,
		selectShared(newest) + within + " AND " + contested + " GROUP BY " + keys,
	}, " UNION ALL ") + ")"
}
