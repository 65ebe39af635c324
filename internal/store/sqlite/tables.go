package sqlite

import (
	"context"
	"database/sql"

	"github.com/gputally/gputally/internal/store/stored"
)

// Count implements stored.TableReader.
func (b *Books) Count(ctx context.Context, table stored.Table) (int64, error) {
	var count int64
	err := b.db.Reader.QueryRowContext(ctx, `SELECT count(*) FROM `+table.Name).Scan(&count)
	return count, err
}

// Rows implements stored.TableReader.
func (b *Books) Rows(ctx context.Context, table stored.Table, skip int64, visit func([]any) error) error {
	return b.db.Each(ctx, func(rows *sql.Rows) error {
		values := make([]any, len(table.Columns))
		targets := make([]any, len(table.Columns))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			values[i] = portableValue(value)
		}
		return visit(values)
	}, table.SelectAll()+` LIMIT -1 OFFSET ?`, skip)
}

// portableValue converts text to bytes. It never returns a nil slice, which PostgreSQL's driver would
// store as null.
func portableValue(value any) any {
	switch v := value.(type) {
	case string:
		return append([]byte{}, v...)
	case []byte:
		if v == nil {
			return []byte{}
		}
	}
	return value
}
