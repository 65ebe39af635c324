package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// NoAnswer is the error of a request that the server did not answer.
type NoAnswer struct {
	Server string
	Cause  error
}

func (e *NoAnswer) Error() string {
	return fmt.Sprintf("no answer from the server at %s (%v)", e.Server, e.Cause)
}

func (e *NoAnswer) Unwrap() error { return e.Cause }

// Refusal is an answer whose status is not 2xx.
type Refusal struct {
	Status int
	// Message is the server's explanation. It is empty if the body is not one of the server's errors.
	Message string
	// Body is at most the first MiB.
	Body []byte
}

func (e *Refusal) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("the server answered %d %s", e.Status, http.StatusText(e.Status))
	}
	return e.Message
}

func newRefusal(response *http.Response) *Refusal {
	const maxBody = 1 << 20
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBody)) // The status is still worth reporting.
	refusal := &Refusal{Status: response.StatusCode, Body: body}

	// The API's own errors have a detail, and those of the Influx routes have a message.
	var problem struct {
		Detail  string
		Message string
		Errors  []struct{ Location, Message string }
	}
	if json.Unmarshal(body, &problem) != nil || problem.Detail+problem.Message == "" {
		return refusal
	}
	refusal.Message = problem.Detail + problem.Message
	for _, detail := range problem.Errors {
		refusal.Message += "; " + detail.Location + ": " + detail.Message
	}
	return refusal
}

// IsTemporary reports whether a request may succeed if it is sent again: the server was away, busy, or
// behind a proxy that could not reach it.
func IsTemporary(err error) bool {
	if refusal, isRefusal := errors.AsType[*Refusal](err); isRefusal {
		return refusal.Status == http.StatusTooManyRequests || refusal.Status > http.StatusNotImplemented
	}
	return errors.As(err, new(*NoAnswer))
}

// StatusOf returns the HTTP status of a refusal, or 0 for any other error.
func StatusOf(err error) int {
	if refusal, isRefusal := errors.AsType[*Refusal](err); isRefusal {
		return refusal.Status
	}
	return 0
}

// withStatus makes a refusal say its status and the start of its body, for a programmer's log.
func withStatus(err error) error {
	if refusal, isRefusal := errors.AsType[*Refusal](err); isRefusal {
		refusal.Message = fmt.Sprintf("the server answered %d %s: %.1024s",
			refusal.Status, http.StatusText(refusal.Status), bytes.TrimSpace(refusal.Body))
	}
	return err
}

// IsRejected reports whether the server found fault with the request itself, so that sending it again
// would get the same answer.
func IsRejected(err error) bool {
	status := StatusOf(err)
	return status != 0 && status < http.StatusInternalServerError && status != http.StatusTooManyRequests
}
