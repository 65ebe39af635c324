package main

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/api/server/servertest"
)

var kept = flag.String("kept", "", "the folder that -keep left")

// BenchmarkMonth is for profiles.
func BenchmarkMonth(b *testing.B) {
	if *kept == "" {
		b.Skip("it needs -kept")
	}
	routes := servertest.Open(b, *kept, server.Options{NoRecorder: true}).Unguarded()
	ask := func(b *testing.B, route string) {
		answer := httptest.NewRecorder()
		if routes.ServeHTTP(answer, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/api/v1/"+route+"?month=2026-09", nil)); answer.Code != http.StatusOK {
			b.Fatal(answer.Body)
		}
	}
	ask(b, "statement")
	for _, route := range []string{"statement", "findings"} {
		b.Run(route, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				ask(b, route)
			}
		})
	}
}
