package clickhouse

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	"github.com/gputally/gputally/internal/store"
)

// ErrSuperseded is the error of a store once another server has opened it.
var ErrSuperseded = fmt.Errorf("%w (another server has taken it over)", store.ErrUnavailable)

var (
	errClosed   = fmt.Errorf("%w (it is closed)", store.ErrUnavailable)
	errNoAnswer = errors.New("no answer in time")
)

// These are ClickHouse's error codes.
const (
	codeTimeLimit      = 159
	codeTooManyQueries = 202
	codeMemoryLimit    = 241
	codeDiskFull       = 243
	codeTooManyParts   = 252
)

var unavailableCodes = []int32{
	3,   // UNEXPECTED_END_OF_FILE
	32,  // ATTEMPT_TO_READ_AFTER_EOF
	198, // DNS_ERROR
	209, // SOCKET_TIMEOUT
	210, // NETWORK_ERROR
	225, // NO_ZOOKEEPER
	242, // TABLE_IS_READ_ONLY
	279, // ALL_CONNECTION_TRIES_FAILED
	285, // TOO_FEW_LIVE_REPLICAS
	286, // UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE
	319, // UNKNOWN_STATUS_OF_INSERT
	369, // ALL_REPLICAS_ARE_STALE
	394, // QUERY_WAS_CANCELLED
	519, // NO_REMOTE_SHARD_AVAILABLE
	999, // KEEPER_EXCEPTION
}

// codeOf returns 0 for an error that is not from ClickHouse.
func codeOf(err error) int32 {
	if exception, ok := errors.AsType[*ch.Exception](err); ok {
		return exception.Code
	}
	return 0
}

// classify adds a host's address to an error, and wraps it in store.ErrFull, ErrBusy or ErrUnavailable if
// one of those applies.
func classify(h *host, err error) error {
	code := codeOf(err)
	var kind error
	switch {
	case code == codeDiskFull:
		kind = store.ErrFull
	case code == codeTooManyQueries, code == codeTooManyParts, errors.Is(err, ch.ErrAcquireConnTimeout):
		kind = store.ErrBusy
	case slices.Contains(unavailableCodes, code), isNetworkError(err):
		kind = store.ErrUnavailable
	default:
		return fmt.Errorf("ClickHouse at %s: %w", h.address, err)
	}
	return fmt.Errorf("%w (ClickHouse at %s: %w)", kind, h.address, err)
}

func isNetworkError(err error) bool {
	return errors.As(err, new(net.Error)) ||
		errors.Is(err, errNoAnswer) ||
		errors.Is(err, io.EOF) ||
		errors.Is(err, io.ErrUnexpectedEOF)
}

// isRetryable is true of the errors that classify has found a kind for.
func isRetryable(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrBusy) || errors.Is(err, store.ErrFull)
}
