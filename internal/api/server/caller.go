package server

import (
	"context"
	"net/http"
	"strings"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/records"
)

// caller is who sent a request.
type caller struct {
	access.Identity
	address string
	// hasSameRights tells a request that goes on for long whether its token or session still holds.
	hasSameRights func() bool
}

type callerKey struct{}

func withCaller(r *http.Request, who caller) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, who))
}

// callerOf returns someone with no rights, unless the guard has said who it is.
func callerOf(ctx context.Context) caller {
	who, _ := ctx.Value(callerKey{}).(caller)
	return who
}

func scopeOf(ctx context.Context) fleet.Scope { return callerOf(ctx).Scope }

func senderOf(ctx context.Context) records.Sender {
	who := callerOf(ctx)
	return records.Sender{Identity: who.Identity, Address: who.address}
}

// signatureOf returns the signature to record. The name that a caller states is only a claim, so what the
// server knows of the caller is added to it, or replaces it.
func signatureOf(ctx context.Context, stated wire.Signature) wire.Signature {
	signature := wire.Signature{Reason: strings.TrimSpace(stated.Reason), By: strings.TrimSpace(stated.By)}
	who := callerOf(ctx)
	switch {
	case who.Proof == access.BySignIn:
		signature.By = who.Name
	case who.Proof == access.ByIssuedToken:
		signature.By = strings.TrimSpace(signature.By + " (token " + who.Name + ")")
	case signature.By == "":
		signature.By = "unknown"
	}
	return signature
}
