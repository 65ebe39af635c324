package postgres

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gputally/gputally/internal/store/stored"
)

// Receive is Lead for books that are about to be copied here. No server leads them until Received.
func (d *Database) Receive(ctx context.Context) (*Books, error) {
	return d.lead(ctx, func(tx pgx.Tx, stage string) (string, error) {
		var inUse bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM events) OR EXISTS (SELECT FROM activity) OR EXISTS (SELECT FROM filings)`).Scan(&inUse)
		if stage == serving && inUse {
			err = Refusal{errors.New("a server has kept books here, and they would be overwritten; name an empty database")}
		}
		return copying, err
	})
}

// Received lets servers lead the books.
func (b *Books) Received(ctx context.Context) error {
	if _, err := b.change(ctx, `UPDATE installation SET stage = $1`, copied); err != nil {
		return err
	}
	_, err := b.change(ctx, `ANALYZE versions, events, activity`)
	return err
}

// Count implements stored.Source.
func (b *Books) Count(ctx context.Context, table stored.Table) (count int64, _ error) {
	err := b.each(ctx, func(rows pgx.Rows) error { return rows.Scan(&count) }, `SELECT count(*) FROM `+table.Name)
	return count, err
}

// Rows implements stored.Source.
func (b *Books) Rows(ctx context.Context, table stored.Table, skip int64, visit func([]any) error) error {
	return b.each(ctx, func(rows pgx.Rows) error {
		values, err := rows.Values()
		if err != nil {
			return err
		}
		return visit(values)
	}, `SELECT `+strings.Join(table.Columns, ", ")+` FROM `+table.Name+` ORDER BY `+table.Order+` OFFSET $1`, skip)
}

// Copy makes a table the same as the source's, and checks that it is. It goes on from the rows
// that an earlier call left, and starts over if the source has changed since.
func (b *Books) Copy(ctx context.Context, from stored.Source, table stored.Table, progress func(done, all int64)) error {
	wanted, err := digestOf(ctx, from, table)
	if err != nil {
		return err
	}
	for range 2 {
		if err := b.copyRest(ctx, from, table, progress); err != nil && !isRepeat(err) {
			return err
		}
		if got, err := digestOf(ctx, b, table); err != nil || bytes.Equal(got, wanted) {
			return err
		} else if _, err := b.change(ctx, `TRUNCATE `+table.Name); err != nil {
			return err
		}
	}
	return fmt.Errorf("the copy of the table %s does not read back as its source does", table.Name)
}

func isRepeat(err error) bool {
	said, ok := errors.AsType[*pgconn.PgError](err)
	return ok && said.Code == "23505"
}

// copyBytes is about how much is committed at a time.
const copyBytes = 4 << 20

func (b *Books) copyRest(ctx context.Context, from stored.Source, table stored.Table, progress func(done, all int64)) error {
	done, errDone := b.Count(ctx, table)
	all, errAll := from.Count(ctx, table)
	if err := errors.Join(errDone, errAll); err != nil {
		return err
	}
	var rows [][]any
	size := 0
	flush := func() error {
		err := b.write(ctx, restLock, func(ctx context.Context, tx pgx.Tx) error { return insert(ctx, tx, table, rows) })
		if done, rows, size = done+int64(len(rows)), rows[:0], 0; err == nil {
			progress(min(done, all), all)
		}
		return err
	}
	err := from.Rows(ctx, table, done, func(row []any) error {
		for _, value := range row {
			text, _ := value.([]byte)
			size += 32 + len(text)
		}
		if rows = append(rows, row); size < copyBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func digestOf(ctx context.Context, books stored.Source, table stored.Table) ([]byte, error) {
	hash := sha256.New()
	var spelt []byte
	err := books.Rows(ctx, table, 0, func(row []any) error {
		spelt = spelt[:0]
		for _, value := range row {
			switch v := value.(type) {
			case int64:
				spelt = binary.AppendVarint(append(spelt, 'i'), v)
			case []byte:
				spelt = append(binary.AppendVarint(append(spelt, 'b'), int64(len(v))), v...)
			case nil:
				spelt = append(spelt, 'n')
			default:
				return fmt.Errorf("the table %s has a value of type %T", table.Name, v)
			}
		}
		_, err := hash.Write(spelt)
		return err
	})
	return hash.Sum(nil), err
}
