package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

// ClusterList is the clusters that are followed.
type ClusterList struct {
	Clusters []ledger.ClusterStatus `json:"clusters"`
}

type (
	clustersOutput struct{ Body ClusterList }
	clusterInput   struct {
		Cluster string `query:"cluster" required:"true"`
	}
	resumeOutput struct{ Body EventBatch }
)

func (s *Server) addClusters(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-clusters", Method: http.MethodGet, Path: "/api/v1/clusters", Security: needsToken,
		Summary: "The clusters that are followed, and how fresh their records are",
	}, s.clusters)
	huma.Register(api, huma.Operation{
		OperationID: "resume-cluster", Method: http.MethodGet, Path: "/api/v1/clusters/resume", Security: needsToken,
		Summary: "What a follower needs to go on: a cluster's live attempts, latest nodes, queues and feed",
	}, s.resumeCluster)
	huma.Register(api, huma.Operation{
		OperationID: "retire-cluster", Method: http.MethodPost, Path: "/api/v1/clusters/retire", Security: needsToken,
		Summary: "End a stale cluster's jobs and nodes where they were last seen, and expect no more of it",
	}, s.retireCluster)
}

func (s *Server) clusters(ctx context.Context, _ *struct{}) (*clustersOutput, error) {
	feeds, err := readFeeds(ctx, s.Books, s.now())
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return &clustersOutput{ClusterList{ledger.Clusters(new(fleet.Fleet).WithFeeds(feeds, s.now()), s.Zone, scopeOf(ctx))}}, nil
}

func (s *Server) resumeCluster(ctx context.Context, in *clusterInput) (*resumeOutput, error) {
	if err := callerOf(ctx).CheckCluster(in.Cluster); err != nil {
		return nil, huma.Error403Forbidden(err.Error())
	}
	records, err := s.Resume(ctx, in.Cluster)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	events := slices.AppendSeq([]fleet.Event{}, records.Events)
	for _, feed := range records.Feeds {
		events = append(events, feed.Event())
	}
	return &resumeOutput{EventBatch{events}}, nil
}

// Resume implements follow.Link.
func (s *Server) Resume(ctx context.Context, cluster string) (records fleet.Records, _ error) {
	f, err := s.records.settled(ctx)
	if err != nil {
		return records, err
	}
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			if a.Status == fleet.Open && a.Live() && a.Cluster == cluster {
				records.Attempts = append(records.Attempts, a)
			}
		}
	}
	for _, versions := range f.Machines {
		if latest := versions[len(versions)-1]; latest.Cluster == cluster {
			records.Nodes = append(records.Nodes, latest)
		}
	}
	records.Queues = slices.DeleteFunc(slices.Clone(f.Queues), func(q fleet.Queue) bool { return q.Cluster != cluster })
	if feed := f.FeedOf(cluster); feed != nil {
		records.Feeds = []fleet.Feed{*feed}
	}
	return records, nil
}

// Send implements follow.Link: it keeps events that this process itself made.
func (s *Server) Send(ctx context.Context, events []fleet.Event) error {
	var records fleet.Records
	var shared fleet.Interner
	for _, event := range events {
		if err := records.Add(event, &shared); err != nil {
			return err
		}
	}
	_, err := s.keep(ctx, records)
	return err
}

const feedPrefix = "feed/"

// keep saves the feeds last, since they vouch for the rest.
func (s *Server) keep(ctx context.Context, records fleet.Records) (store.Appended, error) {
	appended, err := s.Books.Append(ctx, records.Events, s.sourceOf(ctx), nil)
	s.announce(appended, records.Events)
	for i := 0; i < len(records.Feeds) && err == nil; i++ {
		body, _ := json.Marshal(records.Feeds[i].Event()) // plain values
		err = s.Books.SetState(ctx, feedPrefix+records.Feeds[i].Cluster, body)
	}
	return appended, err
}

func readFeeds(ctx context.Context, books store.ReadOnlyBooks, now fleet.Time) ([]fleet.Feed, error) {
	bodies, err := books.States(ctx, feedPrefix)
	var records fleet.Records
	for _, body := range bodies {
		var event fleet.Event
		if err := json.Unmarshal(body, &event); err != nil {
			return nil, err
		}
		err = errors.Join(err, records.Add(event, nil))
	}
	for i := range records.Feeds {
		// It would bill running jobs up to then, and its follower would go on from there.
		if records.Feeds[i].Seen > now.Add(fleet.Day) {
			records.Feeds[i].Seen = fleet.NoTime
		}
	}
	return records.Feeds, err
}

func (s *Server) retireCluster(ctx context.Context, in *clusterInput) (*clustersOutput, error) {
	f, err := s.records.settled(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	feed := f.FeedOf(in.Cluster)
	if feed == nil {
		return nil, huma.Error404NotFound("no cluster of that name is followed")
	} else if !feed.Stale {
		return nil, huma.Error409Conflict("that cluster is still being followed; stop its follower, and wait until it is stale")
	}
	log, err := follow.Open(ctx, follow.Options{Cluster: in.Cluster, Link: s, Log: s.Log, Now: s.Now}, feed.Scheduler)
	if err == nil {
		err = log.Retire(ctx)
	}
	if err == nil {
		err = s.Books.SetState(ctx, feedPrefix+in.Cluster, nil)
	}
	if err != nil {
		return nil, s.failure(ctx, "retiring the cluster", err)
	}
	return s.clusters(ctx, nil)
}
