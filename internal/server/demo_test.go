package server_test

import (
	"testing"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/server"
	"github.com/gputally/gputally/internal/server/servertest"
	"github.com/gputally/gputally/internal/sim"
)

func BenchmarkLoadDemo(b *testing.B) {
	for b.Loop() {
		s := servertest.Open(b, b.TempDir(), server.Options{Simulated: true})
		demo := sim.NewDemo(fleet.At(time.Now()))
		demo.Routes, demo.NoSamples = s.Unguarded(), s.Samples == nil
		if err := demo.Load(b.Context(), "UTC"); err != nil {
			b.Fatal(err)
		}
		expect(b, "GET "+s.URL+"/api/v1/statement", "", 200, "simulated")
	}
}
