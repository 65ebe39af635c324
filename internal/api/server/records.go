package server

import (
	"context"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/store"
)

const maxEventsBody = 16 << 20

// recordHandlers serve the log of events, and the clusters that followers report on.
type recordHandlers struct{ records *records.Service }

func (h recordHandlers) register(r *router) {
	addJSON(r, route{
		pattern:     "POST /api/v1/events",
		id:          "post-events",
		summary:     "Record versions of job attempts, nodes, faults and queues, and time points",
		description: "Sending an event again changes nothing. If any event is bad, none is recorded.",
		details:     huma.Operation{MaxBodyBytes: maxEventsBody, BodyReadTimeout: maxBodyTime},
	}, h.post)
	addJSON(r, route{
		pattern: "GET /api/v1/events",
		id:      "list-events",
		summary: "Every version that was recorded and not withdrawn, in order",
	}, h.list)
	addJSON(r, route{
		pattern: "GET /api/v1/clusters",
		id:      "list-clusters",
		summary: "The clusters that are followed, and how fresh their records are",
	}, h.clusters)
	addJSON(r, route{
		pattern: "GET /api/v1/clusters/resume",
		id:      "resume-cluster",
		summary: "What a follower needs to go on: a cluster's live attempts, latest nodes, queues and feed",
	}, h.resume)
	addJSON(r, route{
		pattern: "POST /api/v1/clusters/retire",
		id:      "retire-cluster",
		summary: "End a stale cluster's jobs and nodes where they were last seen, and expect no more of it",
	}, h.retire)
}

func (h recordHandlers) post(ctx context.Context, in *bodyInput[wire.EventBatch]) (store.Appended, error) {
	return h.records.Post(ctx, senderOf(ctx), in.Body.Events)
}

type eventsInput struct {
	After int64 `query:"after" minimum:"0"`
	Limit int   `query:"limit" minimum:"1" maximum:"10000" default:"1000"`
}

func (h recordHandlers) list(ctx context.Context, in *eventsInput) (*wire.EventPage, error) {
	events, next, err := h.records.ReadLog(ctx, scopeOf(ctx), in.After, in.Limit)
	return &wire.EventPage{Events: events, Next: next}, err
}

func (h recordHandlers) clusters(ctx context.Context, _ *noInput) (*wire.ClusterList, error) {
	clusters, err := h.records.Clusters(ctx, scopeOf(ctx))
	return &wire.ClusterList{Clusters: clusters}, err
}

type clusterInput struct {
	Cluster string `query:"cluster" required:"true"`
}

func (h recordHandlers) resume(ctx context.Context, in *clusterInput) (*wire.EventBatch, error) {
	if err := callerOf(ctx).CheckCluster(in.Cluster); err != nil {
		return nil, errs.Wrap(errs.Forbidden, err)
	}
	known, err := h.records.Resume(ctx, in.Cluster)
	if err != nil {
		return nil, err
	}
	events := slices.AppendSeq([]fleet.Event{}, known.Events)
	for _, feed := range known.Feeds {
		events = append(events, feed.Event())
	}
	return &wire.EventBatch{Events: events}, nil
}

func (h recordHandlers) retire(ctx context.Context, in *clusterInput) (*wire.ClusterList, error) {
	if err := h.records.Retire(ctx, senderOf(ctx), in.Cluster); err != nil {
		return nil, err
	}
	return h.clusters(ctx, nil)
}
