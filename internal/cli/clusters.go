package cli

import (
	"net/url"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
)

func newClusters() *cobra.Command {
	var a asking
	var retire string
	cmd := &cobra.Command{
		Use:   "clusters",
		Short: "Show which clusters are followed, and how fresh their records are",
		Example: `  gputally clusters
  gputally clusters --retire old-lab`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.ClusterList
			table := func() error { return export.Clusters(cmd.OutOrStdout(), list.Clusters) }
			if retire != "" {
				return a.ask(cmd, "/api/v1/clusters/retire", url.Values{"cluster": {retire}}, struct{}{}, &list, table)
			}
			return a.ask(cmd, "/api/v1/clusters", nil, nil, &list, table)
		}),
	}
	cmd.Flags().StringVar(&retire, "retire", "", "end the jobs and nodes of the stale cluster `NAME` where they were last seen")
	a.server.register(cmd)
	a.format.register(cmd)
	return cmd
}
