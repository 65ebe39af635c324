package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/gputally/gputally/internal/store"
)

// A leader gives up before PostgreSQL gives its lock to another: it asks every heartbeat and
// waits for patience, and a session that says nothing for silence is ended.
const (
	heartbeat = time.Second
	patience  = 5 * time.Second
	silence   = 8 * time.Second
)

// Advisory locks. A session holds the first for as long as it leads. Each write holds one of
// the others, so that a long import keeps no samples waiting.
const (
	lockClass = 0x67707574
	leadLock  = 0
	logLock   = 1
	restLock  = 2
)

// ErrStandby says that another process leads.
var ErrStandby = errors.New("another gputally leads these books")

// Lead takes the lock if it is free, and returns the books for as long as it is held.
func (d *Database) Lead(ctx context.Context) (*Books, error) {
	return d.lead(ctx, func(_ pgx.Tx, stage string) (string, error) {
		if stage == copying {
			return "", Refusal{errors.New("`gputally migrate` has not finished moving books here; run it again")}
		}
		return serving, nil
	})
}

// admission returns the stage that a term starts in, or refuses it.
type admission func(tx pgx.Tx, stage string) (string, error)

func (d *Database) lead(ctx context.Context, admit admission) (*Books, error) {
	config := d.config.ConnConfig.Copy()
	config.RuntimeParams["idle_session_timeout"] = strconv.FormatInt(silence.Milliseconds(), 10)
	config.RuntimeParams["idle_in_transaction_session_timeout"] = config.RuntimeParams["idle_session_timeout"]
	session, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, d.judged(err)
	}
	b := &Books{ended: make(chan struct{}), turns: map[int]chan struct{}{logLock: make(chan struct{}, 1), restLock: make(chan struct{}, 1)}}
	if b.term, err = d.begin(ctx, session, admit); err == nil {
		b.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), d.config.Copy())
	}
	if err != nil {
		hangUp(session)
		return nil, d.judged(err)
	}
	b.leading, b.resign = context.WithCancelCause(context.WithoutCancel(ctx))
	go b.hold(session)
	return b, nil
}

// judged makes a Refusal of what is wrong with the address, the role's rights or the server's age.
func (d *Database) judged(err error) error {
	err = fmt.Errorf("%s: %w", d, err)
	if said, ok := errors.AsType[*pgconn.PgError](err); ok && strings.Contains(said.Message, "idle_session_timeout") {
		return Refusal{fmt.Errorf("%w; it takes PostgreSQL 14 or later, with no pooler between", err)}
	} else if ok && (strings.HasPrefix(said.Code, "28") || strings.HasPrefix(said.Code, "42") || said.Code == "3D000") {
		return Refusal{err}
	}
	return unreachable(err)
}

// unreachable marks what the network, or a server that is stopping or starting, is to blame for.
func unreachable(err error) error {
	said, fromServer := errors.AsType[*pgconn.PgError](err)
	_, notConnected := errors.AsType[*pgconn.ConnectError](err)
	_, ofNetwork := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, store.ErrUnavailable):
	case fromServer && (strings.HasPrefix(said.Code, "08") || strings.HasPrefix(said.Code, "57P") || said.Code == "53300"),
		!fromServer && (notConnected || ofNetwork || errors.Is(err, pgconn.ErrConnClosed) || errors.Is(err, io.ErrUnexpectedEOF)):
		return fmt.Errorf("%w (PostgreSQL: %w)", store.ErrUnavailable, err)
	}
	return err
}

// Follow returns the log for a standby to read, and how to hang up.
func (d *Database) Follow(ctx context.Context) (_ store.ReadOnlyBooks, hangUp func(), _ error) {
	pool, err := pgxpool.NewWithConfig(ctx, d.config.Copy())
	return &Books{pool: pool, leading: context.WithoutCancel(ctx)}, func() { go pool.Close() }, err
}

// begin starts a term. Once it returns, no write of an earlier one can commit.
func (d *Database) begin(ctx context.Context, session *pgx.Conn, admit admission) (term int64, _ error) {
	soon, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var locked bool
	if _, err := d.readInstallation(soon, session); err != nil {
		return 0, err
	} else if err := session.QueryRow(soon, `SELECT pg_try_advisory_lock($1, $2) AND NOT pg_is_in_recovery()`, lockClass, leadLock).Scan(&locked); err != nil {
		return 0, err
	} else if !locked {
		return 0, ErrStandby
	}
	err := pgx.BeginFunc(soon, session, func(tx pgx.Tx) error {
		// A leader that was cut off may have left a write open.
		_, err := tx.Exec(soon, `SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND classid = $1 AND objid <> $2
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, lockClass, leadLock)
		if err == nil {
			_, err = tx.Exec(soon, `SELECT pg_advisory_xact_lock($1, $2), pg_advisory_xact_lock($1, $3)`, lockClass, logLock, restLock)
		}
		if err != nil {
			return err
		}
		was, err := d.readInstallation(soon, session)
		if err == nil {
			err = d.upgrade(ctx, tx, was.format)
		}
		if err != nil {
			return err
		}
		stage, err := admit(tx, was.stage)
		if term = was.term + 1; err == nil {
			_, err = tx.Exec(ctx, `UPDATE installation SET term = $1, stage = $2`, term, stage)
		}
		return err
	})
	return term, err
}

// hold keeps the lock's session alive until the term ends.
func (b *Books) hold(session *pgx.Conn) {
	defer close(b.ended)
	defer hangUp(session)
	for {
		select {
		case <-b.leading.Done():
			return
		case <-time.After(heartbeat):
		}
		soon, cancel := context.WithTimeout(b.leading, patience)
		err := session.Ping(soon)
		if cancel(); err != nil {
			b.lose(err)
		}
	}
}

func hangUp(session *pgx.Conn) {
	soon, cancel := context.WithTimeout(context.Background(), heartbeat)
	defer cancel()
	_ = session.Close(soon) // PostgreSQL ends a session that it does not hear from
}

// ErrDeposed says that the term is over, so that nothing more can be read or written.
var ErrDeposed = fmt.Errorf("%w (this server no longer leads)", store.ErrUnavailable)

func (b *Books) lose(cause error) { b.resign(fmt.Errorf("%w: %w", ErrDeposed, cause)) }

// Leading ends with the term, and its cause says why.
func (b *Books) Leading() context.Context { return b.leading }

// inOffice is whether the term is the latest, and somebody holds the lock.
var inOffice = fmt.Sprintf(`SELECT term = $1 AND NOT pg_try_advisory_xact_lock_shared(%d, %d) FROM installation`, lockClass, leadLock)

func (b *Books) heed(row pgx.Row) error {
	var leads bool
	if err := row.Scan(&leads); err != nil || leads {
		return err
	}
	b.lose(errors.New("its lock is gone"))
	return context.Cause(b.leading)
}

// Ping implements store.Books. It succeeds only while the term lasts, as PostgreSQL sees it.
func (b *Books) Ping(ctx context.Context) error {
	return b.during(ctx, func(ctx context.Context) error { return b.heed(b.pool.QueryRow(ctx, inOffice, b.term)) })
}

// during ends work when the term does.
func (b *Books) during(ctx context.Context, work func(context.Context) error) error {
	if b.leading.Err() != nil {
		return context.Cause(b.leading)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.leading, cancel)()
	err := work(ctx)
	if err != nil && b.leading.Err() != nil {
		return context.Cause(b.leading)
	}
	return unreachable(err)
}

// write does work all or nothing, and only within the term.
func (b *Books) write(ctx context.Context, lock int, work func(context.Context, pgx.Tx) error) error {
	return b.during(ctx, func(ctx context.Context) error {
		select { // waiting here leaves the pool to readers
		case b.turns[lock] <- struct{}{}:
			defer func() { <-b.turns[lock] }()
		case <-ctx.Done():
			return ctx.Err()
		}
		tx, err := b.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: fmt.Sprintf(beginWrite, lockClass, lock)})
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback(ctx) }() // the first error is the one that explains
		if err := b.heed(tx.QueryRow(ctx, inOffice, b.term)); err != nil {
			return err
		} else if err := errors.Join(work(ctx, tx), ctx.Err()); err != nil {
			return err
		}
		// If it is in doubt whether a write was kept, what is in memory may be wrong. A new term reads all again.
		if err = tx.Commit(b.leading); err != nil {
			b.lose(err)
		}
		return err
	})
}

// beginWrite keeps any setting that waits for more than the local disk.
const beginWrite = `BEGIN; SELECT pg_advisory_xact_lock(%d, %d),
	CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

// Close implements store.Books, and frees the lock.
func (b *Books) Close() error {
	b.resign(ErrDeposed)
	<-b.ended
	go b.pool.Close() // which waits up to 15 s for each connection that is cut off
	return nil
}
