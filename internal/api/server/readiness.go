package server

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
)

type probe struct {
	Body struct {
		Status string `json:"status"`
	}
}

func (s *Server) addProbes(api huma.API) {
	var fine probe
	fine.Body.Status = "ok"
	huma.Register(api, huma.Operation{OperationID: "health", Method: http.MethodGet, Path: "/healthz", Summary: "Whether the process is up"},
		func(context.Context, *struct{}) (*probe, error) { return &fine, nil })
	huma.Register(api, huma.Operation{OperationID: "ready", Method: http.MethodGet, Path: "/readyz", Summary: "Whether the books are loaded and readable"},
		func(ctx context.Context, _ *struct{}) (*probe, error) {
			if s.records.last.Load() == nil || s.Books.Ping(ctx) != nil {
				return nil, huma.Error503ServiceUnavailable("the books are not ready")
			}
			return &fine, nil
		})
}
