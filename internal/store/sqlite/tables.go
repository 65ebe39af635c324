package sqlite

import (
	"context"
	"database/sql"
	"strings"

	"github.com/gputally/gputally/internal/store/stored"
)

// Count implements stored.Source.
func (b *Books) Count(ctx context.Context, table stored.Table) (count int64, _ error) {
	err := b.db.Reader.QueryRowContext(ctx, `SELECT count(*) FROM `+table.Name).Scan(&count)
	return count, err
}

// Rows implements stored.Source.
func (b *Books) Rows(ctx context.Context, table stored.Table, skip int64, visit func([]any) error) error {
	return b.db.Each(ctx, func(rows *sql.Rows) error {
		values, into := make([]any, len(table.Columns)), make([]any, len(table.Columns))
		for i := range values {
			into[i] = &values[i]
		}
		if err := rows.Scan(into...); err != nil {
			return err
		}
		for i, value := range values {
			if text, isText := value.(string); isText {
				values[i] = append([]byte{}, text...)
			} else if blob, isBlob := value.([]byte); isBlob && blob == nil {
				values[i] = []byte{}
			}
		}
		return visit(values)
	}, `SELECT `+strings.Join(table.Columns, ", ")+` FROM `+table.Name+` ORDER BY `+table.Order+` LIMIT -1 OFFSET ?`, skip)
}
