// Package follower runs the follower of one Kubernetes or Slurm cluster, either inside a server or as a
// process of its own that reports to a server elsewhere.
package follower

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"time"

	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/kubeapi"
	"github.com/gputally/gputally/internal/source/slurm"
)

// The defaults of a cluster's settings.
const (
	DefaultKubernetesPeriod = 10 * time.Second
	DefaultSlurmPeriod      = 30 * time.Second
	DefaultSlurmHistory     = "30d"
)

// Follower follows a cluster until ctx ends, and reports through a link.
type Follower func(context.Context, follow.Link) error

// Prepare checks all that can be checked without reaching the cluster.
func Prepare(cluster config.Cluster, log *slog.Logger) (Follower, error) {
	if cluster.Period != 0 && (cluster.Period < 100*time.Millisecond || cluster.Period > time.Hour) {
		return nil, errs.New(errs.Malformed, "period: use a time from 100ms to 1h")
	}
	if cluster.Scheduler == kube.Scheduler {
		return prepareKubernetes(cluster, log)
	}
	return prepareSlurm(cluster, log)
}

func prepareKubernetes(cluster config.Cluster, log *slog.Logger) (Follower, error) {
	apiServer, err := kubeapi.NewClient(cluster.Kubeconfig, cluster.Context)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, link follow.Link) error {
		process.TuneForWatchingPods()
		return kube.Follow(ctx, apiServer, follow.Options{
			Cluster: cmp.Or(cluster.Name, kube.Scheduler),
			Period:  cmp.Or(cluster.Period, DefaultKubernetesPeriod),
			Link:    link,
			Log:     log,
			Now:     time.Now,
		})
	}, nil
}

func prepareSlurm(cluster config.Cluster, log *slog.Logger) (Follower, error) {
	history, err := config.ParseLength(cmp.Or(cluster.History, DefaultSlurmHistory))
	if err != nil {
		return nil, errs.New(errs.Malformed, "history: %v", err)
	}
	for _, program := range []string{"sacct", "sacctmgr", "scontrol", "squeue"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf(
				"%s is not on the PATH; follow Slurm from a machine that has its commands, such as a login node", program)
		}
	}
	return func(ctx context.Context, link follow.Link) error {
		options := follow.Options{
			Cluster: cluster.Name,
			Period:  cmp.Or(cluster.Period, DefaultSlurmPeriod),
			Link:    link,
			Log:     log,
			Now:     time.Now,
		}
		return slurm.Follow(ctx, slurm.Run, options, history)
	}, nil
}
