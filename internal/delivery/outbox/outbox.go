// Package outbox keeps events on disk until a server has them, and never drops one. It also keeps the state of
// whoever made the events, so that both can be saved in one transaction.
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

	"github.com/gofrs/flock"

	"github.com/gputally/gputally/internal/delivery/retry"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store/migration"
	"github.com/gputally/gputally/internal/store/sqlitefile"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// Send returns once the server has stored the events. It may be given the same events again.
type Send func(context.Context, []fleet.Event) error

// Outbox is a durable queue of events, which a goroutine of its own sends. It is safe for concurrent use.
type Outbox struct {
	db      *sqlitefile.DB
	lock    *flock.Flock
	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start opens or creates the outbox in dir, and starts to send what is in it. It locks dir against other processes.
func Start(ctx context.Context, dir string, send Send, log *slog.Logger) (*Outbox, error) {
	migrations, err := migration.Read(migrationFiles)
	if err != nil {
		return nil, err
	}
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	db, err := sqlitefile.Open(ctx, filepath.Join(dir, "events.db"), migrations)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), lock.Unlock())
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	o := &Outbox{
		db:   db,
		lock: lock,
		wake: make(chan struct{}, 1),
		stop: stop,
	}
	o.running.Go(func() { o.run(ctx, send, log) })
	return o, nil
}

func lockDir(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "LOCK"))
	isLocked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !isLocked {
		return nil, fmt.Errorf("%s: another gputally is using it", dir)
	}
	return lock, nil
}

// Close stops sending. The events that are left are sent after the next Start.
func (o *Outbox) Close() error {
	o.stop()
	o.running.Wait()
	return errors.Join(o.db.Close(), o.lock.Unlock())
}

// Load returns the state that was last saved, or nil.
func (o *Outbox) Load(ctx context.Context) ([]byte, error) {
	var state []byte
	err := o.db.Writer.QueryRowContext(ctx, `SELECT body FROM state`).Scan(&state)
	return state, err
}

// Save adds events and replaces the state, in one transaction.
func (o *Outbox) Save(ctx context.Context, state []byte, events []fleet.Event) error {
	err := o.db.Update(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE state SET body = ?`, state); err != nil {
			return err
		}
		for i := range events {
			body, err := json.Marshal(events[i])
			if err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, `INSERT INTO events VALUES (NULL, ?)`, body); err != nil {
				return err
			}
		}
		return nil
	})
	select {
	case o.wake <- struct{}{}:
	default: // The sender has been woken already.
	}
	return err
}

// Empty reports whether the server has all the events that were saved.
func (o *Outbox) Empty(ctx context.Context) (bool, error) {
	var isEmpty bool
	err := o.db.Reader.QueryRowContext(ctx, `SELECT NOT EXISTS (SELECT 1 FROM events)`).Scan(&isEmpty)
	return isEmpty, err
}

func (o *Outbox) run(ctx context.Context, send Send, log *slog.Logger) {
	for ctx.Err() == nil {
		sent := 0
		sendBatch := func() (err error) {
			sent, err = o.sendBatch(ctx, send)
			return err
		}
		var logOnce sync.Once
		retry.UntilSuccess(ctx, sendBatch, func(err error) {
			logOnce.Do(func() { log.Warn("events cannot be sent; they are kept, and tried again", "error", err) })
		})
		if sent == 0 {
			select {
			case <-o.wake:
			case <-ctx.Done():
			}
		}
	}
}

// sendBatch sends the oldest events, removes them, and returns how many there were.
func (o *Outbox) sendBatch(ctx context.Context, send Send) (int, error) {
	events, lastPosition, err := o.oldestEvents(ctx)
	if err != nil || len(events) == 0 {
		return 0, err
	}
	if err := send(ctx, events); err != nil {
		return 0, err
	}
	_, err = o.db.Writer.ExecContext(ctx, `DELETE FROM events WHERE position <= ?`, lastPosition)
	return len(events), err
}

func (o *Outbox) oldestEvents(ctx context.Context) (events []fleet.Event, lastPosition int64, err error) {
	err = o.db.Each(ctx, func(rows *sql.Rows) error {
		var body sql.RawBytes
		if err := rows.Scan(&lastPosition, &body); err != nil {
			return err
		}
		events = append(events, fleet.Event{})
		return json.Unmarshal(body, &events[len(events)-1])
	}, `SELECT position, body FROM events ORDER BY position LIMIT 500`)
	return events, lastPosition, err
}
