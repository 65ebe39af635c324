package server

import (
	"context"
	"strings"

	"github.com/gputally/gputally/internal/service/access"
)

// Signature says who did something to the books, and why.
type Signature struct {
	Reason string `json:"reason,omitempty" maxLength:"1000"`
	By     string `json:"by,omitempty" maxLength:"200" doc:"As the caller states it. The name of an issued token is added, and that of someone who signed in takes its place."`
}

func (s Signature) of(ctx context.Context) Signature {
	s.Reason, s.By = strings.TrimSpace(s.Reason), strings.TrimSpace(s.By)
	switch who := callerOf(ctx); {
	case who.Proof == access.BySignIn:
		s.By = who.Name
	case who.Proof == access.ByIssuedToken:
		s.By = strings.TrimSpace(s.By + " (token " + who.Name + ")")
	case s.By == "":
		s.By = "unknown"
	}
	return s
}
