package sample

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/text/words"
)

// Index finds a table's columns by the names that rows use.
type Index struct {
	columns      []Column
	tags, fields map[string]int
	// The columns that the last row had in each place, since the next usually agrees.
	lastTags, lastFields []int
}

// NewIndex indexes columns.
func NewIndex(columns []Column) *Index {
	x := &Index{columns: columns, tags: map[string]int{}, fields: map[string]int{}}
	for i, c := range columns {
		x.namesOf(c.Tag)[c.Name] = i
	}
	return x
}

func (x *Index) namesOf(tags bool) map[string]int {
	if tags {
		return x.tags
	}
	return x.fields
}

// Tag returns the column of the tag at a place in its row, or -1.
func (x *Index) Tag(place int, key string) int { return x.find(&x.lastTags, x.tags, place, key) }

// Field returns the column of the field at a place in its row, or -1.
func (x *Index) Field(place int, key string) int { return x.find(&x.lastFields, x.fields, place, key) }

func (x *Index) find(last *[]int, names map[string]int, place int, key string) int {
	if place < len(*last) && x.columns[(*last)[place]].Name == key {
		return (*last)[place]
	}
	column, ok := names[key]
	switch {
	case !ok:
		return -1
	case place < len(*last):
		(*last)[place] = column
	case place == len(*last):
		*last = append(*last, column)
	}
	return column
}

// growingTable is a table with what it needs to take rows quickly.
type growingTable struct {
	Table
	index    *Index
	standard bool
	family   family
}

func newGrowingTable(t Table) *growingTable {
	t.Columns = slices.Clone(t.Columns)
	return &growingTable{t, NewIndex(t.Columns), IsStandard(t.Name), familyOf(t.Name)}
}

// followStandard makes a row what a standard table's schema promises: times are
// whole milliseconds, and a text field that is sent as a tag, as qos is, is a field.
func (t *growingTable) followStandard(row *Row) {
	if !t.IsLog() {
		row.Time = Floor(row.Time, Millisecond)
	}
	for i := 0; i < len(row.Tags); i++ {
		if tag := row.Tags[i]; t.index.Tag(i, tag.Key) < 0 {
			if column, ok := t.index.fields[tag.Key]; ok && t.Columns[column].Kind == Text {
				row.Fields, row.Tags = append(row.Fields, Field{tag.Key, TextValue(tag.Value)}), slices.Delete(row.Tags, i, i+1)
				i--
			}
		}
	}
}

// takes reports whether the row fits with no change to the table. It converts
// numbers to their columns' kinds.
func (t *growingTable) takes(row *Row) bool {
	for i, tag := range row.Tags {
		if t.index.Tag(i, tag.Key) < 0 {
			return false
		}
	}
	for i := range row.Fields {
		f := &row.Fields[i]
		column := t.index.Field(i, f.Key)
		if column < 0 {
			return false
		}
		c := &t.Columns[column]
		if f.Kind != c.Kind {
			converted, exact := f.As(c.Kind)
			if !exact {
				return false
			}
			f.Value = converted
		}
		if !c.Fixed && wouldRound(f.Value) {
			return false
		}
	}
	return true
}

// wouldRound reports whether v is an integer that no float equals.
func wouldRound(v Value) bool {
	if v.Kind != Int && v.Kind != Uint || v.Bits < 1<<53 {
		return false
	}
	_, exact := v.As(Float)
	return !exact
}

// dropCustomFields leaves out those of a run's own numbers that would take the table past a count
// of columns. The names that some runs make up must not keep the steps of all runs out.
func (t *growingTable) dropCustomFields(row *Row, most int) {
	room := most - len(t.Columns)
	row.Fields = slices.DeleteFunc(row.Fields, func(f Field) bool {
		if _, exists := t.index.fields[f.Key]; exists || !strings.HasPrefix(f.Key, CustomPrefix) {
			return false
		}
		room--
		return room < 0
	})
}

// fit adds and widens columns until the table takes the row. After a rejection
// the table is of no use.
func (t *growingTable) fit(row *Row, maxColumns int) *Rejection {
	taken := Names{t.TimeColumn: true, LineColumn: true, OrderColumn: true, "file_index": true}
	for _, c := range t.Columns {
		taken.Claim(c.SQL)
	}
	add := func(c Column) *Rejection {
		names := t.index.namesOf(c.Tag)
		switch _, exists := names[c.Name]; {
		case exists:
			return nil
		case !isName(c.Name):
			return row.reject(BadName, "column %.80q: %s", c.Name, notAName)
		case len(t.Columns) >= maxColumns:
			return row.reject(TooManyColumns, "%.80q is a new column, and the limit of %s in a table is reached", c.Name, words.Count(maxColumns, "column"))
		}
		c.Name = strings.Clone(c.Name)
		c.SQL, names[c.Name] = taken.Claim(c.Name), len(t.Columns)
		t.Columns = append(t.Columns, c)
		return nil
	}
	// Fields go first so that "value" is the reading, even beside a label of that name.
	for i := range row.Fields {
		f := &row.Fields[i]
		if rejection := add(Column{Name: f.Key, Kind: f.Kind}); rejection != nil {
			return rejection
		}
		if rejection := t.Columns[t.index.fields[f.Key]].widenFor(f, row); rejection != nil {
			return rejection
		}
	}
	for _, tag := range row.Tags {
		if rejection := add(Column{Name: tag.Key, Kind: Text, Tag: true}); rejection != nil {
			return rejection
		}
	}
	t.index = NewIndex(t.Columns)
	return nil
}

func (c *Column) widenFor(f *Field, row *Row) *Rejection {
	converted, exact := f.As(c.Kind)
	if !exact && c.Kind.isNumber() && !c.Fixed {
		if converted, exact = f.As(Float); exact {
			c.Kind = Float
		}
	}
	switch {
	case !exact && f.Kind == Text:
		return row.reject(BadType, "field type conflict: %.80q is of type %s, and cannot take the text %.40q", f.Key, c.Kind, f.Text)
	case !exact:
		return row.reject(BadType, "field type conflict: %.80q is of type %s, and cannot take the %s %v without loss", f.Key, c.Kind, f.Kind, f.Any())
	}
	f.Value, c.Fixed = converted, c.Fixed || wouldRound(converted)
	return nil
}
