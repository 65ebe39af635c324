package postgres

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gputally/gputally/internal/store"
)

// ErrStandby says that another process leads.
var ErrStandby = errors.New("another gputally leads these books")

// ErrDeposed says that this server's term is over, so it can no longer read or write.
var ErrDeposed = fmt.Errorf("%w (this server no longer leads)", store.ErrUnavailable)

// Refusal is an error that trying again will not fix, such as a wrong password.
type Refusal struct{ error }

// These are PostgreSQL's error codes, or the prefixes of classes of them.
const (
	classConnection        = "08"
	classAuthorization     = "28"
	classSyntaxOrPrivilege = "42"
	classShutdown          = "57P"
	codeUniqueViolation    = "23505"
	codeNoSuchDatabase     = "3D000"
	codeTooManyConnections = "53300"
)

// hasCode reports whether err comes from PostgreSQL and its code starts with one of some prefixes.
func hasCode(err error, prefixes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pgErr.Code, prefix) })
}

// explainLeadError adds the address to an error from starting a term. It makes it a Refusal if the
// address, the role's rights or the server's version is at fault.
func (d *Database) explainLeadError(err error) error {
	err = fmt.Errorf("%s: %w", d, err)
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if fromServer && strings.Contains(pgErr.Message, "idle_session_timeout") {
		return Refusal{fmt.Errorf("%w; gputally needs PostgreSQL 14 or later, with no connection pooler", err)}
	}
	if hasCode(err, classAuthorization, classSyntaxOrPrivilege, codeNoSuchDatabase) {
		return Refusal{err}
	}
	return markUnavailable(err)
}

// markUnavailable wraps an error in store.ErrUnavailable if it is due to the network, or to a server
// that is stopping, starting or overloaded.
func markUnavailable(err error) error {
	if !isOutage(err) || errors.Is(err, store.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w (PostgreSQL: %w)", store.ErrUnavailable, err)
}

func isOutage(err error) bool {
	if errors.As(err, new(*pgconn.PgError)) {
		return hasCode(err, classConnection, classShutdown, codeTooManyConnections)
	}
	return errors.As(err, new(*pgconn.ConnectError)) ||
		errors.As(err, new(net.Error)) ||
		errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, io.ErrUnexpectedEOF)
}
