package sample

import (
	"slices"
	"strings"
)

// indexedTable is a table with what a Schema needs to check rows against it quickly.
type indexedTable struct {
	Table
	index      *ColumnIndex
	isStandard bool
	family     tableFamily
}

// newIndexedTable copies the table's columns, so the result may be grown without affecting it.
func newIndexedTable(table Table) *indexedTable {
	table.Columns = slices.Clone(table.Columns)
	return &indexedTable{
		Table:      table,
		index:      NewColumnIndex(table.Columns),
		isStandard: IsStandard(table.Name),
		family:     familyOf(table.Name),
	}
}

// conformToStandard adjusts a row to what TensorFusion's schema promises. Times become whole milliseconds, except in
// the log, and a text field that was sent as a tag, as qos is, becomes a field.
func (t *indexedTable) conformToStandard(row *Row) {
	if !t.IsLog() {
		row.Time = Floor(row.Time, Millisecond)
	}
	for i := 0; i < len(row.Tags); {
		tag := row.Tags[i]
		if t.index.Tag(i, tag.Key) >= 0 || !t.hasTextField(tag.Key) {
			i++
			continue
		}
		row.Fields = append(row.Fields, Field{tag.Key, TextValue(tag.Value)})
		row.Tags = slices.Delete(row.Tags, i, i+1)
	}
}

func (t *indexedTable) hasTextField(name string) bool {
	column, ok := t.index.fields.byName[name]
	return ok && t.Columns[column].Kind == Text
}

// acceptsAsItIs reports whether the row fits with no change to the table. As it goes, it converts the row's numbers
// to the kinds of their columns.
func (t *indexedTable) acceptsAsItIs(row *Row) bool {
	for i, tag := range row.Tags {
		if t.index.Tag(i, tag.Key) < 0 {
			return false
		}
	}
	for i := range row.Fields {
		field := &row.Fields[i]
		at := t.index.Field(i, field.Key)
		if at < 0 {
			return false
		}
		column := &t.Columns[at]
		if field.Kind != column.Kind {
			converted, exact := field.As(column.Kind)
			if !exact {
				return false
			}
			field.Value = converted
		}
		if !column.Fixed && field.wouldRoundAsFloat() {
			return false // the column has to become Fixed
		}
	}
	return true
}

// dropExcessCustomFields removes from the row the new custom metrics that would take the table past maxColumns.
// Rejecting the row instead would let the names that some runs make up keep out the steps of all runs.
func (t *indexedTable) dropExcessCustomFields(row *Row, maxColumns int) {
	room := maxColumns - len(t.Columns)
	row.Fields = slices.DeleteFunc(row.Fields, func(field Field) bool {
		_, hasColumn := t.index.fields.byName[field.Key]
		if hasColumn || !strings.HasPrefix(field.Key, CustomPrefix) {
			return false
		}
		room--
		return room < 0
	})
}

// growToFit adds and widens columns until the table accepts the row. After a rejection the table is half changed,
// and must be thrown away.
func (t *indexedTable) growToFit(row *Row, maxColumns int) *Rejection {
	sqlNames := reservedNames(t.TimeColumn, LineColumn, OrderColumn, fileIndexColumn)
	for _, column := range t.Columns {
		sqlNames.Claim(column.SQL)
	}
	// Fields go first, so that the SQL name "value" goes to the reading even if there is a label of that name.
	for i := range row.Fields {
		field := &row.Fields[i]
		wanted := Column{Name: field.Key, Kind: field.Kind}
		if rejection := t.ensureColumn(wanted, row, sqlNames, maxColumns); rejection != nil {
			return rejection
		}
		column := &t.Columns[t.index.fields.byName[field.Key]]
		if rejection := column.widenFor(field, row); rejection != nil {
			return rejection
		}
	}
	for _, tag := range row.Tags {
		wanted := Column{Name: tag.Key, Kind: Text, Tag: true}
		if rejection := t.ensureColumn(wanted, row, sqlNames, maxColumns); rejection != nil {
			return rejection
		}
	}
	t.index = NewColumnIndex(t.Columns)
	return nil
}

// ensureColumn adds a column that the row needs, unless the table has one of that name.
func (t *indexedTable) ensureColumn(column Column, row *Row, sqlNames SQLNames, maxColumns int) *Rejection {
	byName := t.index.finderFor(column).byName
	if _, exists := byName[column.Name]; exists {
		return nil
	}
	if !isValidName(column.Name) {
		return row.reject(BadName, "column %.80q: %s", column.Name, nameRule)
	}
	if len(t.Columns) >= maxColumns {
		const format = "%.80q is a new column, and the limit of %s in a table is reached"
		return row.reject(TooManyColumns, format, column.Name, countOf(maxColumns, "column"))
	}
	column.Name = strings.Clone(column.Name)
	column.SQL = sqlNames.Claim(column.Name)
	byName[column.Name] = len(t.Columns)
	t.Columns = append(t.Columns, column)
	return nil
}

// widenFor makes the column hold a field's value exactly, and converts the value to the column's kind. The only
// widening is from integers to floats, as when a counter that was 3 is later 3.5.
func (c *Column) widenFor(field *Field, row *Row) *Rejection {
	converted, exact := field.As(c.Kind)
	if !exact && c.Kind.isNumber() && !c.Fixed {
		converted, exact = field.As(Float)
		if exact {
			c.Kind = Float
		}
	}
	if !exact {
		return c.rejectType(field, row)
	}
	field.Value = converted
	if converted.wouldRoundAsFloat() {
		c.Fixed = true
	}
	return nil
}

// rejectType starts its message with InfluxDB's words "field type conflict".
func (c *Column) rejectType(field *Field, row *Row) *Rejection {
	const conflict = "field type conflict: %.80q is of type %s, and cannot take the "
	if field.Kind == Text {
		return row.reject(BadType, conflict+"text %.40q", field.Key, c.Kind, field.Text)
	}
	return row.reject(BadType, conflict+"%s %v without loss", field.Key, c.Kind, field.Kind, field.Any())
}
