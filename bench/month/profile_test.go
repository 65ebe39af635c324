package main

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
)

var kept = flag.String("kept", "", "the folder that -keep left")

// BenchmarkMonth is for profiles.
func BenchmarkMonth(b *testing.B) {
	if *kept == "" {
		b.Skip("it needs -kept")
	}
	routes := apptest.Open(b, *kept, app.Options{NoRecorder: true}).API.Unguarded()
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
