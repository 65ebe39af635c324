package store

import (
	"context"

	"github.com/gputally/gputally/internal/model/sample"
)

// Fenced wraps a sample store so that it refuses every change unless this server holds the lease of
// the books. That keeps a server which is no longer the leader from writing.
func Fenced(samples Samples, books Lease) Samples { return fenced{Samples: samples, lease: books} }

type fenced struct {
	Samples
	lease Lease
}

func (f fenced) Write(ctx context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if err := f.lease.Ping(ctx); err != nil {
		return nil, nil, err
	}
	return f.Samples.Write(ctx, rows)
}

func (f fenced) checkLease(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return f.lease.Ping(ctx)
}

func (f fenced) SetRetention(ctx context.Context, table string, change RetentionChange) error {
	if err := f.checkLease(ctx); err != nil {
		return err
	}
	return f.Samples.SetRetention(ctx, table, change)
}

func (f fenced) Drop(ctx context.Context, table string) error {
	if err := f.checkLease(ctx); err != nil {
		return err
	}
	return f.Samples.Drop(ctx, table)
}

func (f fenced) Compact(ctx context.Context) error {
	if err := f.checkLease(ctx); err != nil {
		return err
	}
	return f.Samples.Compact(ctx)
}

func (f fenced) SetAside(ctx context.Context) ([]SetAside, error) {
	if err := f.checkLease(ctx); err != nil {
		return nil, err
	}
	return f.Samples.SetAside(ctx)
}
