package clickhouse

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// parquetFile is an answer as Parquet, which the native protocol does not carry.
// Decimals, dates and nested values are text in it.
type parquetFile struct {
	buffer bytes.Buffer
	writer *parquet.GenericWriter[any]
	nodes  []parquet.Node
}

// columnsInOrder is a schema whose columns are not sorted by name.
type columnsInOrder struct {
	parquet.Group
	names []string
}

func (c columnsInOrder) Fields() []parquet.Field {
	fields := c.Group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int { return slices.Index(c.names, a.Name()) - slices.Index(c.names, b.Name()) })
	return fields
}

func newParquetFile(names, types []string) *parquetFile {
	f, schema, taken := new(parquetFile), columnsInOrder{Group: parquet.Group{}}, sample.Names{}
	for i, name := range names {
		name, node := taken.Claim(name), parquetNode(types[i])
		schema.names, schema.Group[name], f.nodes = append(schema.names, name), parquet.Optional(node), append(f.nodes, node)
	}
	f.writer = parquet.NewGenericWriter[any](&f.buffer, parquet.NewSchema("result", schema), parquet.Compression(&parquet.Zstd), parquet.MaxRowsPerRowGroup(8192))
	return f
}

func parquetNode(sqlType string) parquet.Node {
	switch strings.TrimPrefix(sqlType, "U") {
	case "TINYINT", "SMALLINT", "INTEGER", "BIGINT":
		if sqlType == "UBIGINT" {
			return parquet.Uint(64)
		}
		return parquet.Int(64)
	case "FLOAT", "DOUBLE":
		return parquet.Leaf(parquet.DoubleType)
	case "BOOLEAN":
		return parquet.Leaf(parquet.BooleanType)
	case timestampType:
		return parquet.TimestampAdjusted(parquet.Microsecond, false)
	}
	return parquet.String()
}

// add takes values as plain returns them.
func (f *parquetFile) add(values []any) error {
	row := make(parquet.Row, len(values))
	for i, value := range values {
		if row[i] = parquet.NullValue().Level(0, 0, i); value != nil {
			row[i] = parquetValue(value, f.nodes[i].Type().Kind()).Level(0, 1, i)
		}
	}
	if _, err := f.writer.WriteRows([]parquet.Row{row}); err != nil || f.writer.Size() < store.MaxResultBytes {
		return err
	}
	return store.ErrTooLarge
}

func parquetValue(value any, kind parquet.Kind) parquet.Value {
	v := reflect.ValueOf(value)
	switch at, isTime := value.(time.Time); {
	case isTime && kind == parquet.Int64:
		return parquet.Int64Value(at.UnixMicro())
	case kind == parquet.Int64 && v.CanInt():
		return parquet.Int64Value(v.Int())
	case kind == parquet.Int64:
		return parquet.Int64Value(int64(v.Uint()))
	case kind == parquet.Double:
		return parquet.DoubleValue(v.Float())
	case kind == parquet.Boolean:
		return parquet.BooleanValue(v.Bool())
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		text, _ := json.Marshal(value) // plain has made it fit
		return parquet.ByteArrayValue(text)
	}
	return parquet.ByteArrayValue(fmt.Append(nil, value))
}

func (f *parquetFile) finish() ([]byte, error) {
	if err := f.writer.Close(); err != nil || f.buffer.Len() < store.MaxResultBytes {
		return f.buffer.Bytes(), err
	}
	return nil, store.ErrTooLarge
}
