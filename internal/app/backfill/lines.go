package backfill

import (
	"context"
	"math"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/remote"
	"github.com/gputally/gputally/internal/model/sample"
)

const (
	batchBytes = 4 << 20
	// maxRetryTime is how long a server may be busy or away before the backfill gives up.
	maxRetryTime = 2 * time.Minute
)

// lineSender writes rows to a server in batches.
type lineSender struct {
	to      *remote.Server
	encoder *encode.Encoder
	// waiting counts the rows in the encoder, and stored those that the server has.
	waiting int
	stored  int
	// earliest is the time of the earliest row, in nanoseconds.
	earliest int64
	tables   map[string]bool
}

func newLineSender(to *remote.Server) *lineSender {
	encoder, _ := encode.New(encode.Influx) // It fails only on an unknown format.
	encoder.SetPrecision(time.Millisecond)
	return &lineSender{to: to, encoder: encoder, earliest: math.MaxInt64, tables: map[string]bool{}}
}

func (s *lineSender) add(ctx context.Context, row *sample.Row) error {
	// Line protocol has no way to write these, which include Prometheus's stale markers.
	if value := row.Fields[0].Float(); math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	row.Encode(s.encoder)
	s.waiting++
	s.earliest = min(s.earliest, row.Time)
	s.tables[row.Table] = true
	if len(s.encoder.Bytes()) < batchBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *lineSender) flush(ctx context.Context) error {
	rows := s.waiting
	s.waiting = 0
	defer s.encoder.Reset()
	if err := s.encoder.Err(); err != nil || rows == 0 {
		return err
	}
	send := func() (struct{}, error) {
		err := s.to.WriteLines(ctx, s.encoder.Bytes())
		if err != nil && !client.IsTemporary(err) {
			return struct{}{}, backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	if _, err := backoff.Retry(ctx, send, backoff.WithMaxElapsedTime(maxRetryTime)); err != nil {
		return err
	}
	s.stored += rows
	return nil
}
