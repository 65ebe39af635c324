package clickhouse

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

	"github.com/gputally/gputally/internal/store"
)

// resultBuilder makes a store.Result of a query's rows.
type resultBuilder struct {
	asParquet    bool
	columns      []driver.ColumnType
	names, types []string
	// The rows go to one of these. jsonRows lacks its closing bracket until the end.
	jsonRows []byte
	parquet  *parquetResult
}

// setColumns starts the result. It is called again if another replica takes the query over.
func (b *resultBuilder) setColumns(columns []driver.ColumnType) {
	*b = resultBuilder{asParquet: b.asParquet, columns: columns}
	for _, column := range columns {
		b.names = append(b.names, column.Name())
		b.types = append(b.types, standardType(column.DatabaseTypeName()))
	}
	if b.asParquet {
		b.parquet = newParquetResult(b.names, b.types)
	} else {
		b.jsonRows = []byte("[")
	}
}

func (b *resultBuilder) addRow(rows driver.Rows) error {
	values, err := b.scan(rows)
	if err != nil {
		return err
	}
	if b.asParquet {
		return b.parquet.addRow(values)
	}
	return b.addJSONRow(values)
}

func (b *resultBuilder) scan(rows driver.Rows) ([]any, error) {
	targets := make([]any, len(b.columns))
	for i, column := range b.columns {
		if column.ScanType() == nil { // The column is NULL and has no type.
			targets[i] = new(any)
		} else {
			targets[i] = reflect.New(column.ScanType()).Interface()
		}
	}
	if err := rows.Scan(targets...); err != nil {
		return nil, err
	}
	values := targets // Each value takes the place of its target.
	for i, target := range targets {
		values[i] = plainValue(reflect.ValueOf(target), b.types[i])
	}
	return values, nil
}

func (b *resultBuilder) addJSONRow(values []any) error {
	for i, value := range values {
		values[i] = store.ForJSON(value)
	}
	row, err := json.Marshal(values)
	if err != nil {
		return err
	}
	if len(b.jsonRows) > len("[") {
		b.jsonRows = append(b.jsonRows, ',')
	}
	b.jsonRows = append(b.jsonRows, row...)
	if len(b.jsonRows) >= store.MaxResultBytes {
		return store.ErrTooLarge
	}
	return nil
}

func (b *resultBuilder) finish() (*store.Result, error) {
	result := &store.Result{Columns: b.names, Types: b.types}
	if !b.asParquet {
		b.jsonRows = append(b.jsonRows, ']')
		result.Rows = b.jsonRows
		return result, nil
	}
	file, err := b.parquet.finish()
	if err != nil {
		return nil, err
	}
	result.Parquet = file
	return result, nil
}

var typeWrapper = regexp.MustCompile(`^(?:Nullable|LowCardinality)\((.*)\)$`)

var standardTypes = map[string]string{
	"Int8":        "TINYINT",
	"Int16":       "SMALLINT",
	"Int32":       "INTEGER",
	"Int64":       "BIGINT",
	"Int128":      "HUGEINT",
	"Int256":      "HUGEINT",
	"UInt8":       "UTINYINT",
	"UInt16":      "USMALLINT",
	"UInt32":      "UINTEGER",
	"UInt64":      "UBIGINT",
	"UInt128":     "UHUGEINT",
	"UInt256":     "UHUGEINT",
	"Float32":     "FLOAT",
	"Float64":     "DOUBLE",
	"Bool":        "BOOLEAN",
	"String":      "VARCHAR",
	"FixedString": "VARCHAR",
	"Enum8":       "VARCHAR",
	"Enum16":      "VARCHAR",
	"DateTime":    timestampType,
	"DateTime64":  timestampType,
	"Date":        "DATE",
	"Date32":      "DATE",
	"Nothing":     "INTEGER",
}

// standardType returns the name that the embedded store has for a type, since alerts and exports go by those
// names. For example, Array(Nullable(Int64)) is BIGINT[].
func standardType(engineType string) string {
	match := typeWrapper.FindStringSubmatch(engineType)
	if match != nil {
		return standardType(match[1])
	}
	name, arguments, _ := strings.Cut(engineType, "(")
	arguments = strings.TrimSuffix(arguments, ")")
	switch name {
	case "Decimal":
		return "DECIMAL(" + strings.ReplaceAll(arguments, " ", "") + ")"
	case "Array":
		return standardType(arguments) + "[]"
	}
	return cmp.Or(standardTypes[name], engineType)
}

// plainValue converts what the driver has scanned. It follows pointers, and makes text of decimals and dates.
// The values inside a list or a map are made ready for JSON.
func plainValue(v reflect.Value, sqlType string) any {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return nil
	}
	switch value := v.Interface().(type) {
	case decimal.Decimal:
		return formatDecimal(value, sqlType)
	case big.Int:
		return json.Number(value.String())
	case time.Time:
		if sqlType == "DATE" {
			return value.Format(time.DateOnly)
		}
		return value
	case fmt.Stringer:
		return value.String()
	}

	switch v.Kind() {
	case reflect.Slice:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = store.ForJSON(plainValue(v.Index(i), strings.TrimSuffix(sqlType, "[]")))
		}
		return list
	case reflect.Map:
		members := map[string]any{}
		for key, value := range v.Seq2() {
			members[fmt.Sprint(plainValue(key, ""))] = store.ForJSON(plainValue(value, ""))
		}
		return members
	}
	return v.Interface()
}

// formatDecimal keeps all the decimal places of a type such as DECIMAL(18,2), as in "1.50".
func formatDecimal(value decimal.Decimal, sqlType string) string {
	_, scale, _ := strings.Cut(strings.TrimSuffix(sqlType, ")"), ",")
	places, err := strconv.ParseInt(scale, 10, 32)
	if err != nil {
		return value.String()
	}
	return value.StringFixed(int32(places))
}
