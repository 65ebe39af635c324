package sample

// ColumnIndex finds a table's columns by the names that rows use. Neighbouring rows usually have the same keys in the same
// order, so it remembers which column was at each position of the last row, and seldom needs its maps. It is not
// safe for concurrent use.
type ColumnIndex struct {
	columns      []Column
	tags, fields columnFinder
}

// columnFinder is the half of an ColumnIndex for tags, or the half for fields. A tag and a field may have the same name.
type columnFinder struct {
	byName     map[string]int
	byPosition []int // as in the last row
}

// NewColumnIndex returns an index of the columns of a table.
func NewColumnIndex(columns []Column) *ColumnIndex {
	x := &ColumnIndex{
		columns: columns,
		tags:    columnFinder{byName: map[string]int{}},
		fields:  columnFinder{byName: map[string]int{}},
	}
	for i, column := range columns {
		x.finderFor(column).byName[column.Name] = i
	}
	return x
}

func (x *ColumnIndex) finderFor(column Column) *columnFinder {
	if column.Tag {
		return &x.tags
	}
	return &x.fields
}

// Tag returns the index of the column for a tag, given the tag's position in its row. It returns -1 if there is none.
func (x *ColumnIndex) Tag(position int, key string) int { return x.find(&x.tags, position, key) }

// Field is like Tag, for a field.
func (x *ColumnIndex) Field(position int, key string) int { return x.find(&x.fields, position, key) }

func (x *ColumnIndex) find(finder *columnFinder, position int, key string) int {
	if position < len(finder.byPosition) {
		guess := finder.byPosition[position]
		if x.columns[guess].Name == key {
			return guess
		}
	}
	column, ok := finder.byName[key]
	if !ok {
		return -1
	}
	switch {
	case position < len(finder.byPosition):
		finder.byPosition[position] = column
	case position == len(finder.byPosition):
		finder.byPosition = append(finder.byPosition, column)
	}
	return column
}
