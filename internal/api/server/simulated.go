package server

import (
	"net/http"
	"slices"
	"strings"
)

// How a server that is Simulated marks its answers.
const (
	SimulatedHeader = "Gputally-Simulated"
	SimulatedNotice = "This is a demo: all of its data is simulated."
)

// notices are the warnings that every answer about money starts with.
func (s *Server) notices() []string {
	if s.Simulated {
		return []string{SimulatedNotice}
	}
	return []string{}
}

// markSimulated also keeps real records out. What only comments on the records may be tried.
func markSimulated(next http.Handler) http.Handler {
	comments := []string{"/api/v1/findings/reviews", "/api/v1/adjustments", "/api/v1/periods", "/api/v1/budgets", pricePreviewPath, alertsTestPath, sqlPath, signOutPath}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(SimulatedHeader, "true")
		isComment := slices.Contains(comments, r.URL.Path) || strings.HasPrefix(r.URL.Path, "/api/v1/alerts/silences")
		if r.Method != http.MethodGet && r.Method != http.MethodHead && !isComment {
			refuse(w, http.StatusForbidden, "this is a demo with simulated data, so it takes no records; start a server without --demo")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Unguarded returns every route with full access, for callers in this process.
func (s *Server) Unguarded() http.Handler {
	routes := s.routes()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		routes.ServeHTTP(w, r.WithContext(asTheServer(r.Context())))
	})
}
