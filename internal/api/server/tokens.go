package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/service/access"
)

// TokenList is the tokens that were issued, without their secrets.
type TokenList struct {
	Tokens []access.Token `json:"tokens"`
}

type (
	issueInput  struct{ Body access.NewToken }
	revokeInput struct {
		Name string `query:"name" required:"true"`
	}
)

func (s *Server) addTokens(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-tokens", Method: http.MethodGet, Path: "/api/v1/tokens", Security: needsToken, Summary: "The tokens that were issued, without their secrets",
	}, func(context.Context, *struct{}) (*viewOutput[TokenList], error) {
		return &viewOutput[TokenList]{&TokenList{s.keys.Tokens()}}, nil
	})
	huma.Register(api, huma.Operation{
		OperationID: "create-token", Method: http.MethodPost, Path: "/api/v1/tokens", Security: needsToken, Summary: "Issue a token, whose secret is told only now",
	}, func(ctx context.Context, in *issueInput) (*viewOutput[access.Issued], error) {
		issued, err := s.keys.Issue(ctx, in.Body, callerOf(ctx).Identity)
		return &viewOutput[access.Issued]{issued}, s.tokenFailure(ctx, err)
	})
	huma.Register(api, huma.Operation{
		OperationID: "revoke-token", Method: http.MethodPost, Path: "/api/v1/tokens/revoke", Security: needsToken, Summary: "End a token, and its WebSockets",
	}, func(ctx context.Context, in *revokeInput) (*viewOutput[access.Token], error) {
		token, err := s.keys.Revoke(ctx, in.Name)
		return &viewOutput[access.Token]{token}, s.tokenFailure(ctx, err)
	})
}

func (s *Server) tokenFailure(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(access.Mistake)):
		return huma.Error422UnprocessableEntity(err.Error())
	case errors.Is(err, access.ErrNoToken):
		return huma.Error404NotFound(err.Error())
	}
	return s.failure(ctx, "keeping the token", err)
}
