package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/updates/bus"
	"github.com/gputally/gputally/internal/service/verdicts/runs"
	"github.com/gputally/gputally/internal/store"
)

// retryAfter is the value of Retry-After, in seconds, for a server that is busy or cannot store.
const retryAfter = "2"

var statusByKind = map[errs.Kind]int{
	errs.Malformed:   http.StatusBadRequest,
	errs.Invalid:     http.StatusUnprocessableEntity,
	errs.NotFound:    http.StatusNotFound,
	errs.Conflict:    http.StatusConflict,
	errs.Forbidden:   http.StatusForbidden,
	errs.Unavailable: http.StatusServiceUnavailable,
}

// statusOf is the one place where the errors of services and stores become HTTP statuses.
func statusOf(err error) int {
	isAny := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return statusByKind[refusal.Kind]
	}
	if refusal, ok := errors.AsType[*badRequest](err); ok {
		return refusal.status
	}
	switch {
	case errors.As(err, new(access.ForbiddenError)):
		return http.StatusForbidden
	case errors.As(err, new(access.InvalidRequestError)):
		return http.StatusUnprocessableEntity
	case errors.As(err, new(store.QueryError)), isAny(ledger.ErrTooManyLines):
		return http.StatusBadRequest
	case isAny(store.ErrNoTable, access.ErrNoToken, alert.ErrNoSuchAlert, alert.ErrNoSuchRule, alert.ErrNoSuchSilence):
		return http.StatusNotFound
	case isAny(alert.ErrTooManySilences, backup.ErrBusy):
		return http.StatusConflict
	case isAny(store.ErrBusy, runs.ErrFull, bus.ErrTooManyReaders):
		return http.StatusTooManyRequests
	case isAny(store.ErrNoSamples):
		return http.StatusNotImplemented
	case isAny(store.ErrFull, store.ErrUnavailable):
		return http.StatusServiceUnavailable
	case isAny(context.Canceled):
		// If the client is still there, it was the server that ended the request, because it no longer leads.
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// messageOf words an error for the client. Only when the server is at fault does it say what was being done.
func messageOf(err error, status int) string {
	failure, isFailure := errors.AsType[*errs.Failure](err)
	switch {
	case !isFailure && status == http.StatusInternalServerError:
		return "the request failed: " + err.Error()
	case !isFailure:
		return err.Error()
	case status == http.StatusInternalServerError:
		return failure.Doing + " failed, and nothing was changed: " + failure.Cause.Error()
	case status == http.StatusServiceUnavailable:
		return failure.Doing + " failed: " + failure.Cause.Error()
	}
	return failure.Cause.Error()
}

// httpError turns a handler's error into an answer, and logs it if it is the server's own fault.
func (r *router) httpError(ctx context.Context, pattern string, err error) error {
	status := statusOf(err)
	if status == http.StatusInternalServerError && ctx.Err() == nil {
		r.log.Error("a request failed", "route", pattern, "error", err)
	}
	answer := huma.NewError(status, messageOf(err, status), detailsOf(err)...)
	if isWorthRetrying(status) {
		return huma.ErrorWithHeaders(answer, http.Header{"Retry-After": {retryAfter}})
	}
	return answer
}

func detailsOf(err error) []error {
	refusal, ok := errors.AsType[*errs.Error](err)
	if !ok {
		return nil
	}
	var details []error
	for _, event := range refusal.Events {
		location := fmt.Sprintf("body.events[%d]", event.Index)
		details = append(details, &huma.ErrorDetail{Location: location, Message: event.Message, Value: event.ID})
	}
	return details
}

func isWorthRetrying(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

func askToRetry(w http.ResponseWriter) { w.Header().Set("Retry-After", retryAfter) }

// badRequest is a body that is refused for its form or size, and should not be sent again.
type badRequest struct {
	status  int
	message string
}

func (e *badRequest) Error() string { return e.message }

func badRequestf(status int, format string, args ...any) error {
	return &badRequest{status: status, message: fmt.Sprintf(format, args...)}
}

// refuse answers with an error in the form that huma's have, for code that writes HTTP itself.
func refuse(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	writeJSON(w, status, huma.NewError(status, detail))
}

// refuseWith is refuse for the error of a service.
func refuseWith(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if isWorthRetrying(status) {
		askToRetry(w)
	}
	refuse(w, status, messageOf(err, status))
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client may be gone.
}
