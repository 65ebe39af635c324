package server

import (
	"context"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

type (
	faultsInput struct {
		Window
		Class string `query:"class" enum:"application,driver,hardware,unknown"`
		Open  bool   `query:"open" doc:"Only those that still last."`
		Limit int    `query:"limit" minimum:"0" default:"1000" doc:"The most to return; 0 is all."`
	}
	faultsOutput struct{ Body *activity.FaultList }
)

func (s *Server) addFaults(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-faults", Method: http.MethodGet, Path: "/api/v1/faults", Security: needsToken,
		Summary: "Faults of GPUs and network links in a window, latest first, and the jobs that had the GPU",
	}, s.faults)
}

func (s *Server) faults(ctx context.Context, in *faultsInput) (*faultsOutput, error) {
	window, zone, err := s.window(in.Window)
	if err != nil {
		return nil, err
	}
	warnings := s.catchUp(ctx, window, in.concerns) // dcgm-exporter's Xids come by way of samples
	records, err := s.records.settled(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(records.Faults), func(f fleet.Fault) bool {
		return f.Start >= window.To || f.End.Known() && (in.Open || f.End < window.From) || !in.has(f.Node) || in.Class != "" && f.Class != in.Class
	})
	list := activity.ListFaults(chosen, in.Limit, records, zone)
	if len(list.Faults) > 0 {
		q := ledger.NewQuery()
		q.Window.From = chosen[len(chosen)-len(list.Faults)].Start.Add(-fleet.Hour)
		if err := findings.AddVictims(list, records, q, s.Findings); err != nil {
			return nil, s.ledgerFailure(ctx, err)
		}
	}
	list.Warnings = append(list.Warnings, warnings...)
	return &faultsOutput{list}, nil
}
