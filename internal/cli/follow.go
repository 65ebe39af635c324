package cli

import (
	"io"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/app/follower"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
)

func newFollow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "follow",
		Short: "Report a Kubernetes or Slurm cluster's jobs, nodes and queues to a server",
		Long: `Follows a scheduler, which it only reads, and keeps what it sees on disk until the server has
it. Run one for each cluster. A server can also follow clusters itself: see serve --help.

Each flag has a variable, such as GPUTALLY_FOLLOW_CLUSTER for --cluster.`,
	}
	cmd.AddCommand(newFollowKubernetes(), newFollowSlurm())
	return cmd
}

type followCommand struct {
	cluster   config.Cluster
	server    command.ServerFlags
	dataDir   string
	logFormat string
	logLevel  string
}

func newFollowKubernetes() *cobra.Command {
	c := followCommand{cluster: config.Cluster{Scheduler: kube.Scheduler}}
	cmd := &cobra.Command{
		Use:     kube.Scheduler,
		Aliases: []string{"kube", "k8s"},
		Short:   "Watch a Kubernetes API server",
		Example: `  gputally follow kubernetes --cluster prod --server https://gpus.example.org`,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.cluster.Name, "cluster", "", "`NAME` of the cluster, which no other may have (default \"kubernetes\")")
	flags.StringVar(&c.cluster.Kubeconfig, "kubeconfig", "",
		"`FILE` (default: as kubectl, or the pod's service account)")
	flags.StringVar(&c.cluster.Context, "context", "", "`NAME` of a context in it (default: the current one)")
	flags.DurationVar(&c.cluster.Period, "period", follower.DefaultKubernetesPeriod,
		"`TIME` between checks that the watch is alive")
	c.register(cmd)
	return cmd
}

func newFollowSlurm() *cobra.Command {
	c := followCommand{cluster: config.Cluster{Scheduler: slurm.Scheduler}}
	cmd := &cobra.Command{
		Use:     slurm.Scheduler,
		Short:   "Poll Slurm, from a machine that has its commands",
		Example: `  gputally follow slurm --server https://gpus.example.org --history 90d`,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.cluster.Name, "cluster", "",
		"`NAME` of the cluster, which no other may have (default: Slurm's ClusterName)")
	flags.DurationVar(&c.cluster.Period, "period", follower.DefaultSlurmPeriod, "`TIME` between polls")
	flags.StringVar(&c.cluster.History, "history", follower.DefaultSlurmHistory,
		"`TIME` that the first poll ever goes back")
	c.register(cmd)
	return cmd
}

func (c *followCommand) register(cmd *cobra.Command) {
	cmd.Args = cobra.NoArgs
	cmd.RunE = command.Action(c.run)
	c.server.Register(cmd)
	cmd.Flags().StringVar(&c.dataDir, "data", "",
		"`DIR` for what is yet to be sent (default: under ~/.local/share/gputally/follow)")
	command.RegisterLog(cmd, &c.logFormat, &c.logLevel)
}

func (c *followCommand) run(cmd *cobra.Command, _ []string) error {
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	if err := command.ReadEnvironment(cmd, "FOLLOW_"); err != nil {
		return err
	}
	log, err := process.NewLogger(cmd.ErrOrStderr(), c.logFormat, c.logLevel)
	if err != nil {
		return err
	}
	prepared, err := follower.Prepare(c.cluster, log)
	if err != nil {
		return err
	}
	connection, err := c.server.Connect()
	if err != nil {
		return err
	}
	if c.dataDir == "" {
		c.dataDir, err = follower.DefaultDataDir(c.cluster, connection)
		if err != nil {
			return err
		}
	}
	return prepared.ReportTo(ctx, connection, c.dataDir, log)
}

type clustersCommand struct {
	apiFlags
	retire string
}

func newClusters() *cobra.Command {
	var c clustersCommand
	cmd := &cobra.Command{
		Use:   "clusters",
		Short: "Show which clusters are followed, and how fresh their records are",
		Example: `  gputally clusters
  gputally clusters --retire old-lab`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.retire, "retire", "",
		"end the jobs and nodes of the stale cluster `NAME` where they were last seen")
	c.register(cmd)
	return cmd
}

func (c *clustersCommand) run(cmd *cobra.Command, _ []string) error {
	var list wire.ClusterList
	var err error
	if c.retire != "" {
		err = c.server.Post(cmd, "/api/v1/clusters/retire", url.Values{"cluster": {c.retire}}, noBody, &list)
	} else {
		err = c.server.Get(cmd, "/api/v1/clusters", nil, &list)
	}
	if err != nil {
		return err
	}
	return c.format.print(cmd, list, func(out io.Writer) error { return export.Clusters(out, list.Clusters) })
}
