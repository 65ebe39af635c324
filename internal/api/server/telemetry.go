package server

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/literal"
)

type (
	nodeMetricsInput struct {
		Since string `query:"since" default:"1h"`
		All   bool   `query:"all" doc:"Every row, in place of the latest of each node."`
	}
	nodeMetricsOutput struct{ Body []store.NodeMetrics }
)

func (s *Server) addTelemetry(api huma.API) {
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "search-logs", Method: http.MethodGet, Path: "/api/v1/logs", Summary: "The latest log lines that have some words, oldest first",
	}), s.logs)
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "node-metrics", Method: http.MethodGet, Path: "/api/v1/nodes/metrics", Summary: "Recent rows of tf_node_resources, newest first",
	}), s.nodeMetrics)
}

// ago reads a length of time, and returns the instant that long ago.
func (s *Server) ago(length string) (time.Time, error) {
	millis, err := literal.Numbers{}.Duration([]byte(length), fleet.Second)
	if err != nil || millis < 0 {
		return time.Time{}, huma.Error400BadRequest(fmt.Sprintf("since: %.40q is not a length of time, such as 15m or 2d", length))
	}
	return s.Now().Add(-time.Duration(millis) * time.Millisecond), nil
}

func (s *Server) nodeMetrics(ctx context.Context, in *nodeMetricsInput) (*nodeMetricsOutput, error) {
	since, err := s.ago(in.Since)
	if err != nil {
		return nil, err
	}
	nodes, err := s.Samples.NodeMetrics(ctx, scopeOf(ctx), since, in.All)
	if err != nil {
		return nil, s.sampleFailure(ctx, "reading the node metrics", err)
	}
	return &nodeMetricsOutput{nodes}, nil
}
