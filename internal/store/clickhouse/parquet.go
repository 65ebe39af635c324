package clickhouse

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// parquetResult writes a query's rows as a Parquet file, which ClickHouse's native protocol cannot carry.
// Decimals, dates and nested values are written as text.
type parquetResult struct {
	buffer bytes.Buffer
	writer *parquet.GenericWriter[any]
	// kinds has the physical type of each column.
	kinds []parquet.Kind
}

// orderedGroup is a schema that keeps its columns in a given order. A parquet.Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	order []string
}

func (g orderedGroup) Fields() []parquet.Field {
	fields := g.Group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int {
		return slices.Index(g.order, a.Name()) - slices.Index(g.order, b.Name())
	})
	return fields
}

func newParquetResult(names, types []string) *parquetResult {
	const rowsPerGroup = 8192
	r := &parquetResult{}
	group := orderedGroup{Group: parquet.Group{}}
	taken := sample.SQLNames{}
	for i, name := range names {
		unique := taken.Claim(name)
		node := parquetNode(types[i])
		group.Group[unique] = parquet.Optional(node)
		group.order = append(group.order, unique)
		r.kinds = append(r.kinds, node.Type().Kind())
	}
	r.writer = parquet.NewGenericWriter[any](&r.buffer,
		parquet.NewSchema("result", group),
		parquet.Compression(&parquet.Zstd),
		parquet.MaxRowsPerRowGroup(rowsPerGroup),
	)
	return r
}

func parquetNode(sqlType string) parquet.Node {
	switch sqlType {
	case "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER":
		return parquet.Int(64)
	case "UBIGINT":
		return parquet.Uint(64)
	case "FLOAT", "DOUBLE":
		return parquet.Leaf(parquet.DoubleType)
	case "BOOLEAN":
		return parquet.Leaf(parquet.BooleanType)
	case timestampType:
		return parquet.TimestampAdjusted(parquet.Microsecond, false)
	}
	return parquet.String()
}

// addRow takes values as plainValue returns them.
func (r *parquetResult) addRow(values []any) error {
	// These are Parquet's definition levels.
	const null, present = 0, 1
	row := make(parquet.Row, len(values))
	for column, value := range values {
		if value == nil {
			row[column] = parquet.NullValue().Level(0, null, column)
		} else {
			row[column] = parquetValue(value, r.kinds[column]).Level(0, present, column)
		}
	}
	if _, err := r.writer.WriteRows([]parquet.Row{row}); err != nil {
		return err
	}
	if r.writer.Size() >= store.MaxResultBytes {
		return store.ErrTooLarge
	}
	return nil
}

func parquetValue(value any, kind parquet.Kind) parquet.Value {
	if t, ok := value.(time.Time); ok && kind == parquet.Int64 {
		return parquet.Int64Value(t.UnixMicro())
	}
	v := reflect.ValueOf(value)
	switch {
	case kind == parquet.Int64 && v.CanInt():
		return parquet.Int64Value(v.Int())
	case kind == parquet.Int64:
		return parquet.Int64Value(int64(v.Uint()))
	case kind == parquet.Double:
		return parquet.DoubleValue(v.Float())
	case kind == parquet.Boolean:
		return parquet.BooleanValue(v.Bool())
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		text, _ := json.Marshal(value) // plainValue has made its contents ready for JSON.
		return parquet.ByteArrayValue(text)
	}
	return parquet.ByteArrayValue(fmt.Append(nil, value))
}

func (r *parquetResult) finish() ([]byte, error) {
	if err := r.writer.Close(); err != nil {
		return nil, err
	}
	if r.buffer.Len() >= store.MaxResultBytes {
		return nil, store.ErrTooLarge
	}
	return r.buffer.Bytes(), nil
}
