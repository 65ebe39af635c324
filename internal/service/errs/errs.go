// Package errs has the errors that services return. An error says what kind of thing went wrong,
// and leaves it to the API to choose an HTTP status and to the command line to choose an exit status.
package errs

import (
	"errors"
	"fmt"
)

// Kind says why a request was refused.
type Kind int

const (
	// Malformed is a parameter or flag that cannot be understood, such as an unknown time zone.
	Malformed Kind = iota + 1
	// Invalid is content that was understood but breaks a rule, such as a credit with no reason.
	Invalid
	// NotFound is a request for something that does not exist.
	NotFound
	// Conflict is a request that the state of the books rules out, such as closing a month out of order.
	Conflict
	// Forbidden is a request that the caller has no right to make.
	Forbidden
	// Unavailable is a request that may succeed if it is sent again.
	Unavailable
)

// Error is a refusal, whose message is meant for the person who asked.
type Error struct {
	Kind    Kind
	Message string
	// Events lists the events of a batch that caused the refusal, if it was of a batch.
	Events []BadEvent
}

// BadEvent says what is wrong with one event of a batch.
type BadEvent struct {
	Index   int
	ID      string
	Message string
}

func (e *Error) Error() string { return e.Message }

// New returns a refusal with a formatted message.
func New(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Wrap returns a refusal with the message of err, or nil if err is nil.
func Wrap(kind Kind, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Kind: kind, Message: err.Error()}
}

// Is reports whether err is a refusal of a kind.
func Is(err error, kind Kind) bool {
	refusal, isRefusal := errors.AsType[*Error](err)
	return isRefusal && refusal.Kind == kind
}

// Failure is work that failed through no fault of the caller, and left the books as they were.
type Failure struct {
	// Doing names the work, such as "closing the period".
	Doing string
	Cause error
}

func (f *Failure) Error() string { return f.Doing + ": " + f.Cause.Error() }

func (f *Failure) Unwrap() error { return f.Cause }

// Failed returns a Failure, or nil if cause is nil. A cause that is already a Failure keeps its
// own description, which is the more precise one.
func Failed(doing string, cause error) error {
	if cause == nil || errors.As(cause, new(*Failure)) {
		return cause
	}
	return &Failure{Doing: doing, Cause: cause}
}

// Reading is Failed for the commonest kind of work.
func Reading(cause error) error { return Failed("reading the books", cause) }
