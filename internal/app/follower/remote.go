package follower

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"path/filepath"
	"time"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/app/remote"
	"github.com/gputally/gputally/internal/delivery/outbox"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// DefaultDataDir returns where to keep what is yet to be sent. Each pair of cluster and server has its own.
func DefaultDataDir(cluster config.Cluster, to *remote.Server) (string, error) {
	base, err := process.DefaultDataDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(base, "follow", url.PathEscape(cluster.Scheduler+"-"+cluster.Name+"-"+to.Base.Host)), nil
}

// ReportTo follows until ctx ends. What it sees stays in dataDir until the server has it.
func (f Follower) ReportTo(ctx context.Context, to *remote.Server, dataDir string, log *slog.Logger) (err error) {
	pending, err := outbox.Start(ctx, dataDir, to.EventSender(log), log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pending.Close()) }()

	link := remoteLink{server: to, pending: pending}
	if err := f(ctx, link); ctx.Err() == nil {
		return err
	}
	// A pod's disk may not come back, so the last events get a moment to be sent.
	link.waitUntilSent(context.WithoutCancel(ctx), 2*time.Second)
	return nil
}

// remoteLink is a follow.Link to a server elsewhere.
type remoteLink struct {
	server  *remote.Server
	pending *outbox.Outbox
}

func (l remoteLink) Send(ctx context.Context, events []fleet.Event) error {
	return l.pending.Save(ctx, nil, events)
}

// Resume waits for earlier events to be sent, since the server's answer would be out of date without them.
func (l remoteLink) Resume(ctx context.Context, cluster string) (fleet.Records, error) {
	var known fleet.Records
	if !l.waitUntilSent(ctx, 10*time.Second) {
		return known, errors.New("earlier events are yet to be sent")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var batch wire.EventBatch
	if err := l.server.Get(ctx, "/api/v1/clusters/resume", url.Values{"cluster": {cluster}}, &batch); err != nil {
		return known, err
	}
	var interner fleet.Interner
	for _, event := range batch.Events {
		if err := known.Add(event, &interner); err != nil {
			return known, err
		}
	}
	return known, nil
}

func (l remoteLink) waitUntilSent(ctx context.Context, timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	for {
		if isEmpty, _ := l.pending.Empty(ctx); isEmpty {
			return true
		}
		if time.Now().After(deadline) || !follow.Sleep(ctx, 50*time.Millisecond) {
			return false
		}
	}
}
