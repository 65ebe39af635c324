package server

import (
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/web"
)

// addDashboard serves the pages, and the routes that reduce data for them.
func (s *Server) addDashboard(mux *http.ServeMux, _ huma.API) {
	web.Register(mux)
}
