package server

import (
	"context"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
)

// accessHandlers serve tokens and the audit log.
type accessHandlers struct {
	keys  *access.Keyring
	audit *audit.Log
	clock clock.Clock
}

func (h accessHandlers) register(r *router) {
	addJSON(r, route{
		pattern: "GET /api/v1/tokens",
		id:      "list-tokens",
		summary: "The tokens that were issued, without their secrets",
	}, h.listTokens)
	addJSON(r, route{
		pattern: "POST /api/v1/tokens",
		id:      "create-token",
		summary: "Issue a token, whose secret is told only now",
	}, h.createToken)
	addJSON(r, route{
		pattern: "POST /api/v1/tokens/revoke",
		id:      "revoke-token",
		summary: "End a token, and its WebSockets",
	}, h.revokeToken)
	addJSON(r, route{
		pattern: "GET /api/v1/audit",
		id:      "list-audit",
		summary: "Who did what as an admin, or imported what, latest first",
	}, h.listAudit)
}

func (h accessHandlers) listTokens(context.Context, *noInput) (*wire.TokenList, error) {
	return &wire.TokenList{Tokens: h.keys.Tokens()}, nil
}

func (h accessHandlers) createToken(ctx context.Context, in *bodyInput[access.NewToken]) (*access.Issued, error) {
	issued, err := h.keys.Issue(ctx, in.Body, callerOf(ctx).Identity)
	return issued, errs.Failed("keeping the token", err)
}

type revokeInput struct {
	Name string `query:"name" required:"true"`
}

func (h accessHandlers) revokeToken(ctx context.Context, in *revokeInput) (*access.Token, error) {
	token, err := h.keys.Revoke(ctx, in.Name)
	return token, errs.Failed("revoking the token", err)
}

type auditInput struct {
	Since  string `query:"since" doc:"How far back, such as 12h or 30d. Default: all."`
	Offset int    `query:"offset" minimum:"0"`
	Limit  int    `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
}

func (h accessHandlers) listAudit(ctx context.Context, in *auditInput) (*wire.AuditPage, error) {
	var since time.Time
	if in.Since != "" {
		var err error
		since, err = h.clock.Ago(in.Since)
		if err != nil {
			return nil, err
		}
	}
	entries, err := h.audit.Entries(ctx, since)
	if err != nil {
		return nil, errs.Reading(err)
	}
	slices.Reverse(entries)
	page, count := pageOf(entries, in.Offset, in.Limit)
	return &wire.AuditPage{Entries: page, Count: count}, nil
}
