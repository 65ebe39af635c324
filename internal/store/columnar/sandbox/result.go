//go:build cgo && unix

package sandbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/gputally/gputally/internal/store"
)

// columnNames binds a query without running it, and returns the names of its columns.
func columnNames(conn *sql.Conn, query string) ([]string, error) {
	var names []string
	// The driver's own Prepare takes only one statement. That of database/sql would run all but the last.
	err := conn.Raw(func(raw any) error {
		prepared, err := raw.(*duckdb.Conn).Prepare(query)
		if err != nil {
			return err
		}
		defer prepared.Close()
		statement := prepared.(*duckdb.Stmt)
		kind, err := statement.StatementType()
		if err != nil || kind != duckdb.STATEMENT_TYPE_SELECT {
			return store.ErrOnlySelect
		}
		count, err := statement.ColumnCount()
		if err != nil {
			return err
		}
		for i := range count {
			name, err := statement.ColumnName(i)
			if err != nil {
				return err
			}
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

func columnTypes(ctx context.Context, conn *sql.Conn, query string) ([]string, error) {
	rows, err := conn.QueryContext(ctx, "SELECT column_type FROM (DESCRIBE FROM query("+Literal(query)+"))")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var types []string
	for rows.Next() {
		var sqlType string
		if err := rows.Scan(&sqlType); err != nil {
			return nil, err
		}
		types = append(types, sqlType)
	}
	return types, rows.Err()
}

// scannableTypes, and timestamps, are scanned into Go values as they are. DuckDB casts others to text first.
var scannableTypes = []string{
	"BOOLEAN", "FLOAT", "DOUBLE", "VARCHAR",
	"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT",
	"UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT",
}

func isNested(sqlType string) bool {
	return sqlType == "JSON" ||
		strings.HasSuffix(sqlType, "]") ||
		strings.HasPrefix(sqlType, "STRUCT") ||
		strings.HasPrefix(sqlType, "MAP")
}

// scannableColumns returns a select list that refers to each column by its position, since names may repeat.
func scannableColumns(types []string) string {
	columns := make([]string, len(types))
	for i, sqlType := range types {
		column := fmt.Sprintf("#%d", i+1)
		switch {
		case isNested(sqlType):
			columns[i] = "to_json(" + column + ")::VARCHAR"
		case slices.Contains(scannableTypes, sqlType) || strings.HasPrefix(sqlType, "TIMESTAMP"):
			columns[i] = column
		default:
			columns[i] = column + "::VARCHAR"
		}
	}
	return strings.Join(columns, ", ")
}

// selectAsJSON returns the rows of a FROM clause as an array of arrays.
func (w *worker) selectAsJSON(ctx context.Context, from string, types []string) (json.RawMessage, error) {
	rows, err := w.conn.QueryContext(ctx, "SELECT "+scannableColumns(types)+from)
	if err != nil {
		return nil, err
	}
	defer rows.Close()

	values := make([]any, len(types))
	targets := make([]any, len(types))
	for i := range values {
		targets[i] = &values[i]
	}
	out := []byte("[")
	for count := 0; rows.Next(); count++ {
		if count == w.Limits.Rows {
			return nil, w.Limits.OverRows()
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		for i, value := range values {
			values[i] = forJSON(value, types[i])
		}
		row, err := json.Marshal(values)
		if err != nil {
			return nil, err
		}
		if count > 0 {
			out = append(out, ',')
		}
		out = append(out, row...)
		if len(out) >= store.MaxResultBytes {
			return nil, store.ErrTooLarge
		}
	}
	return append(out, ']'), rows.Err()
}

// forJSON embeds a nested value as the JSON that DuckDB made of it. That stays a string if it is not valid,
// as with a list that holds NaN.
func forJSON(value any, sqlType string) any {
	if text, ok := value.(string); ok && isNested(sqlType) && json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	return store.ForJSON(value)
}

// selectAsParquet returns the rows of a FROM clause as a Parquet file.
func (w *worker) selectAsParquet(ctx context.Context, from string) ([]byte, error) {
	path := filepath.Join(w.Scratch, "result.parquet")
	defer os.Remove(path)
	const options = " (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)"
	var count int
	err := w.conn.QueryRowContext(ctx, "COPY (SELECT *"+from+") TO "+Literal(path)+options).Scan(&count)
	if err != nil {
		return nil, err
	}
	if count > w.Limits.Rows {
		return nil, w.Limits.OverRows()
	}
	return os.ReadFile(path)
}
