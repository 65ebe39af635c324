package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gputally/gputally/internal/store/stored"
)

// Books implements store.Books for one term as the leader.
type Books struct {
	pool *pgxpool.Pool
	// writeSlots has a semaphore for each write lock. Writers wait here and not in PostgreSQL, so that
	// they leave the pool's connections to readers.
	writeSlots map[int]chan struct{}

	term int64
	// leading is cancelled by endTerm.
	leading context.Context
	endTerm context.CancelCauseFunc
	// sessionClosed is closed once the session that held the leader's lock is.
	sessionClosed chan struct{}
}

// Leading returns a context that ends with the term. Its cause says why.
func (b *Books) Leading() context.Context { return b.leading }

func (b *Books) stepDown(cause error) { b.endTerm(fmt.Errorf("%w: %w", ErrDeposed, cause)) }

// Close implements store.Books, and frees the leader's lock.
func (b *Books) Close() error {
	b.endTerm(ErrDeposed)
	<-b.sessionClosed
	go b.pool.Close() // This can wait 15 s for each connection that is cut off.
	return nil
}

// Ping implements store.Books. It succeeds only while PostgreSQL agrees that the term lasts.
func (b *Books) Ping(ctx context.Context) error {
	return b.duringTerm(ctx, func(ctx context.Context) error { return b.checkTerm(ctx, b.pool) })
}

// stillLeadsSQL asks whether a term is the latest, and somebody holds the leader's lock.
var stillLeadsSQL = fmt.Sprintf(
	`SELECT term = $1 AND NOT pg_try_advisory_xact_lock_shared(%d, %d) FROM installation`, lockClass, leadLock)

// querier is a pool or a transaction.
type querier interface {
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

// checkTerm ends the term and returns an error if PostgreSQL says that it is over.
func (b *Books) checkTerm(ctx context.Context, db querier) error {
	var leads bool
	if err := db.QueryRow(ctx, stillLeadsSQL, b.term).Scan(&leads); err != nil {
		return err
	}
	if leads {
		return nil
	}
	b.stepDown(errors.New("its lock is gone"))
	return context.Cause(b.leading)
}

// duringTerm runs work with a context that is also cancelled when the term ends.
func (b *Books) duringTerm(ctx context.Context, work func(context.Context) error) error {
	if b.leading.Err() != nil {
		return context.Cause(b.leading)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(b.leading, cancel)
	defer stopWatching()

	err := work(ctx)
	if err != nil && b.leading.Err() != nil {
		return context.Cause(b.leading)
	}
	return markUnavailable(err)
}

// write runs work in a transaction that holds one of the write locks, and only within the term.
func (b *Books) write(ctx context.Context, lock int, work func(context.Context, pgx.Tx) error) error {
	return b.duringTerm(ctx, func(ctx context.Context) error {
		select {
		case b.writeSlots[lock] <- struct{}{}:
			defer func() { <-b.writeSlots[lock] }()
		case <-ctx.Done():
			return ctx.Err()
		}
		return b.transact(ctx, lock, work)
	})
}

// beginWriteSQL takes a write lock, and makes sure that the commit waits for the disk. It keeps any
// setting that waits for more than that, such as for a replica.
const beginWriteSQL = `BEGIN; SELECT pg_advisory_xact_lock(%d, %d),
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

func (b *Books) transact(ctx context.Context, lock int, work func(context.Context, pgx.Tx) error) error {
	tx, err := b.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: fmt.Sprintf(beginWriteSQL, lockClass, lock)})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // The first error is the one that explains.
	if err := b.checkTerm(ctx, tx); err != nil {
		return err
	}
	if err := errors.Join(work(ctx, tx), ctx.Err()); err != nil {
		return err
	}
	// After a failed commit nobody knows whether the write was kept, so what the server has in memory
	// may be wrong. Stepping down makes the next term read everything again.
	if err := tx.Commit(b.leading); err != nil {
		b.stepDown(err)
		return err
	}
	return nil
}

// exec runs one statement as a write, and returns how many rows it changed.
func (b *Books) exec(ctx context.Context, query string, args ...any) (int64, error) {
	var changed int64
	err := b.write(ctx, generalLock, func(ctx context.Context, tx pgx.Tx) error {
		result, err := tx.Exec(ctx, query, args...)
		changed = result.RowsAffected()
		return err
	})
	return changed, err
}

// each calls scan for each row of a query.
func (b *Books) each(ctx context.Context, scan func(pgx.Rows) error, query string, args ...any) error {
	return b.duringTerm(ctx, func(ctx context.Context) error {
		rows, err := b.pool.Query(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// collect runs a query, and returns what scan makes of each row.
func collect[T any](
	ctx context.Context, b *Books, scan func(stored.Row) (T, error), query string, args ...any,
) ([]T, error) {
	var items []T
	err := b.each(ctx, func(rows pgx.Rows) error {
		item, err := scan(rows)
		items = append(items, item)
		return err
	}, query, args...)
	return items, err
}
