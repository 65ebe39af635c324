package store

import (
	"cmp"
	"context"

	"github.com/gputally/gputally/internal/model/sample"
)

// Fenced returns samples that change only while the books are this server's to write.
func Fenced(samples Samples, books Lease) Samples { return fenced{samples, books} }

type fenced struct {
	Samples
	books Lease
}

func (f fenced) Write(ctx context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if err := f.books.Ping(ctx); err != nil {
		return nil, nil, err
	}
	return f.Samples.Write(ctx, rows)
}

func (f fenced) inOffice(ctx context.Context, change func() error) error {
	if err := cmp.Or(ctx.Err(), f.books.Ping(ctx)); err != nil {
		return err
	}
	return change()
}

func (f fenced) SetRetention(ctx context.Context, table string, change RetentionChange) error {
	return f.inOffice(ctx, func() error { return f.Samples.SetRetention(ctx, table, change) })
}

func (f fenced) Drop(ctx context.Context, table string) error {
	return f.inOffice(ctx, func() error { return f.Samples.Drop(ctx, table) })
}

func (f fenced) Compact(ctx context.Context) error {
	return f.inOffice(ctx, func() error { return f.Samples.Compact(ctx) })
}

func (f fenced) SetAside(ctx context.Context) (done []SetAside, _ error) {
	err := f.inOffice(ctx, func() (err error) {
		done, err = f.Samples.SetAside(ctx)
		return err
	})
	return done, err
}
