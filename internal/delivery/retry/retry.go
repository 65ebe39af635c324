// Package retry repeats a delivery until it succeeds.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// UntilSuccess calls work until it succeeds or ctx ends, and reports whether it succeeded. It calls onFailure before
// each pause. The pauses grow to about 15 seconds, unless an error asks for another with backoff.RetryAfter.
func UntilSuccess(ctx context.Context, work func() error, onFailure func(error)) bool {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval:     250 * time.Millisecond,
		RandomizationFactor: 0.3,
		Multiplier:          2,
		MaxInterval:         15 * time.Second,
	}
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) { return struct{}{}, work() },
		backoff.WithBackOff(pauses),
		backoff.WithMaxElapsedTime(0), // no limit
		backoff.WithNotify(func(err error, _ time.Duration) { onFailure(err) }),
	)
	return err == nil
}
