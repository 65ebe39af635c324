// Package outbox keeps events on disk until a server has them, beside the state of
// whoever made them. It drops none.
package outbox

import (
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// Send returns once the events are safe. It may be given them again.
type Send func(context.Context, []fleet.Event) error

// Outbox is safe for concurrent use.
type Outbox struct {
	db      *sqlitefile.DB
	lock    *flock.Flock
	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start opens or creates the outbox in dir, which it has to itself, and sends what is in it.
func Start(ctx context.Context, dir string, send Send, log *slog.Logger) (*Outbox, error) {
	migrations, err := migration.Read(migrationFiles)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return nil, err
	}
	o := &Outbox{lock: flock.New(filepath.Join(dir, "LOCK")), wake: make(chan struct{}, 1)}
	if locked, err := o.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("%s: another gputally is using it", dir)
	}
	if o.db, err = sqlitefile.Open(ctx, filepath.Join(dir, "events.db"), migrations); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), o.lock.Unlock())
	}
	ctx, o.stop = context.WithCancel(context.WithoutCancel(ctx))
	o.running.Go(func() { o.run(ctx, send, log) })
	return o, nil
}

// Close stops sending. What is left is sent after the next Start.
func (o *Outbox) Close() error {
	o.stop()
	o.running.Wait()
	return errors.Join(o.db.Close(), o.lock.Unlock())
}

// Load returns the state that was last saved, or nil.
func (o *Outbox) Load(ctx context.Context) (state []byte, _ error) {
	err := o.db.Writer.QueryRowContext(ctx, `SELECT body FROM state`).Scan(&state)
	return state, err
}

// Save adds events and replaces the state, both or neither.
func (o *Outbox) Save(ctx context.Context, state []byte, events []fleet.Event) error {
	err := o.db.Update(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE state SET body = ?`, state)
		for i := 0; i < len(events) && err == nil; i++ {
			body, _ := json.Marshal(events[i]) // plain values
			_, err = tx.ExecContext(ctx, `INSERT INTO events VALUES (NULL, ?)`, body)
		}
		return err
	})
	select {
	case o.wake <- struct{}{}:
	default:
	}
	return err
}

// Empty reports whether the server has all that was saved.
func (o *Outbox) Empty(ctx context.Context) (empty bool, _ error) {
	err := o.db.Reader.QueryRowContext(ctx, `SELECT NOT EXISTS (SELECT 1 FROM events)`).Scan(&empty)
	return empty, err
}

func (o *Outbox) run(ctx context.Context, send Send, log *slog.Logger) {
	for ctx.Err() == nil {
		failed := false
		sent, _ := backoff.Retry(ctx, func() (int, error) { return o.sendSome(ctx, send) }, // it fails only when ctx ends
			backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: 15 * time.Second}),
			backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
				if !failed {
					log.Warn("events cannot be sent; they are kept, and tried again", "error", err)
				}
				failed = true
			}))
		if sent == 0 {
			select {
			case <-o.wake:
			case <-ctx.Done():
			}
		}
	}
}

func (o *Outbox) sendSome(ctx context.Context, send Send) (int, error) {
	var events []fleet.Event
	var position int64
	err := o.db.Each(ctx, func(rows *sql.Rows) error {
		var body sql.RawBytes
		events = append(events, fleet.Event{})
		if err := rows.Scan(&position, &body); err != nil {
			return err
		}
		return json.Unmarshal(body, &events[len(events)-1])
	}, `SELECT position, body FROM events ORDER BY position LIMIT 500`)
	if err != nil || len(events) == 0 {
		return 0, err
	}
	if err = send(ctx, events); err == nil {
		_, err = o.db.Writer.ExecContext(ctx, `DELETE FROM events WHERE position <= ?`, position)
	}
	return len(events), err
}
