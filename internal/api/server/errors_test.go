package server

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/gputally/gputally/internal/service/errs"
)

func TestARequestThatTheServerEndedIsWorthRetrying(t *testing.T) {
	for cause, want := range map[error]int{
		context.Canceled:       http.StatusServiceUnavailable,
		errors.New("a defect"): http.StatusInternalServerError,
	} {
		if got := statusOf(errs.Reading(cause)); got != want {
			t.Errorf("%v has the status %d, want %d", cause, got, want)
		}
	}
}
