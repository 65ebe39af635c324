package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/delivery/outbox"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/kubeapi"
	"github.com/gputally/gputally/internal/source/slurm"
)

const defaultHistory = "30d"

// prepareFollower checks all that can be checked without reaching the cluster, and returns how to follow it.
func prepareFollower(f config.Cluster, log *slog.Logger) (func(context.Context, follow.Link) error, error) {
	if f.Period != 0 && (f.Period < 100*time.Millisecond || f.Period > time.Hour) {
		return nil, usage(errors.New("period: use a time from 100ms to 1h"))
	}
	options := follow.Options{Cluster: f.Name, Period: cmp.Or(f.Period, 30*time.Second), Log: log, Now: time.Now}
	if f.Scheduler == kube.Scheduler {
		options.Cluster, options.Period = cmp.Or(f.Name, kube.Scheduler), cmp.Or(f.Period, 10*time.Second)
		client, err := kubeapi.NewClient(f.Kubeconfig, f.Context)
		return func(ctx context.Context, link follow.Link) error {
			options.Link = link
			tightenCollector()
			return kube.Follow(ctx, client, options)
		}, err
	}
	history, err := config.ParseLength(cmp.Or(f.History, defaultHistory))
	if err != nil {
		return nil, usage(fmt.Errorf("history: %w", err))
	}
	for _, name := range [...]string{"sacct", "sacctmgr", "scontrol", "squeue"} {
		if _, err := exec.LookPath(name); err != nil {
			return nil, fmt.Errorf("%s is not on the PATH; follow Slurm from a machine that has its commands, such as a login node", name)
		}
	}
	return func(ctx context.Context, link follow.Link) error {
		options.Link = link
		return slurm.Follow(ctx, slurm.Run, options, history)
	}, nil
}

func newFollow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "follow",
		Short: "Report a Kubernetes or Slurm cluster's jobs, nodes and queues to a server",
		Long: `Follows a scheduler, which it only reads, and keeps what it sees on disk until the server has
it. Run one for each cluster. A server can also follow clusters itself: see serve --help.

Each flag has a variable, such as GPUTALLY_FOLLOW_CLUSTER for --cluster.`,
	}
	cmd.AddCommand(newFollowOf(kube.Scheduler, &cobra.Command{
		Aliases: []string{"kube", "k8s"},
		Short:   "Watch a Kubernetes API server",
		Example: `  gputally follow kubernetes --cluster prod --server https://gpus.example.org`,
	}), newFollowOf(slurm.Scheduler, &cobra.Command{
		Short:   "Poll Slurm, from a machine that has its commands",
		Example: `  gputally follow slurm --server https://gpus.example.org --history 90d`,
	}))
	return cmd
}

func newFollowOf(scheduler string, cmd *cobra.Command) *cobra.Command {
	f := config.Cluster{Scheduler: scheduler}
	var to serverFlags
	var data string
	var logging config.Basics
	flags := cmd.Flags()
	if scheduler == kube.Scheduler {
		flags.StringVar(&f.Name, "cluster", "", "`NAME` of the cluster, which no other may have (default \"kubernetes\")")
		flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "`FILE` (default: as kubectl, or the pod's service account)")
		flags.StringVar(&f.Context, "context", "", "`NAME` of a context in it (default: the current one)")
		flags.DurationVar(&f.Period, "period", 10*time.Second, "`TIME` between checks that the watch is alive")
	} else {
		flags.StringVar(&f.Name, "cluster", "", "`NAME` of the cluster, which no other may have (default: Slurm's ClusterName)")
		flags.DurationVar(&f.Period, "period", 30*time.Second, "`TIME` between polls")
		flags.StringVar(&f.History, "history", defaultHistory, "`TIME` that the first poll ever goes back")
	}
	to.register(cmd)
	flags.StringVar(&data, "data", "", "`DIR` for what is yet to be sent (default: under ~/.local/share/gputally/follow)")
	registerLog(cmd, &logging)
	cmd.Use, cmd.Args = scheduler, cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) (err error) {
		ctx, stop := untilSignal(cmd)
		defer stop()
		log, err := daemonLog(cmd, "FOLLOW_", &logging)
		if err != nil {
			return err
		}
		run, err := prepareFollower(f, log)
		if err != nil {
			return err
		}
		link := remoteLink{}
		if link.client, err = to.client(); err != nil {
			return err
		}
		if data == "" {
			base, err := defaultData()
			if data = filepath.Join(base, "follow", url.PathEscape(scheduler+"-"+f.Name+"-"+link.client.base.Host)); err != nil {
				return err
			}
		}
		if link.outbox, err = outbox.Start(ctx, data, link.client.sendEvents(log), log); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, link.outbox.Close()) }()
		if err := run(ctx, link); ctx.Err() == nil {
			return err
		}
		link.drain(context.WithoutCancel(ctx), 2*time.Second) // the disk may not come back
		return nil
	})
	return cmd
}

// remoteLink is a follow.Link to a server elsewhere.
type remoteLink struct {
	client *client
	outbox *outbox.Outbox
}

func (l remoteLink) Send(ctx context.Context, events []fleet.Event) error {
	return l.outbox.Save(ctx, nil, events)
}

func (l remoteLink) drain(ctx context.Context, patience time.Duration) bool {
	for deadline := time.Now().Add(patience); ; {
		if empty, _ := l.outbox.Empty(ctx); empty {
			return true
		} else if time.Now().After(deadline) || !follow.Sleep(ctx, 50*time.Millisecond) {
			return false
		}
	}
}

func (l remoteLink) Resume(ctx context.Context, cluster string) (records fleet.Records, _ error) {
	if !l.drain(ctx, 10*time.Second) {
		return records, errors.New("earlier events are yet to be sent")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var batch server.EventBatch
	var shared fleet.Interner
	err := l.client.call(ctx, "/api/v1/clusters/resume", url.Values{"cluster": {cluster}}, nil, &batch)
	for i := 0; i < len(batch.Events) && err == nil; i++ {
		err = records.Add(batch.Events[i], &shared)
	}
	return records, err
}
