package cli

import (
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
)

func newAudit() *cobra.Command {
	var a asking
	var since string
	var limit int
	cmd := &cobra.Command{
		Use: "audit", Short: "Show who did what as an admin, latest first", Args: cobra.NoArgs,
		Example: `  gputally audit --since 30d`,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var page server.AuditPage
			return a.ask(cmd, "/api/v1/audit", url.Values{"since": {since}, "limit": {strconv.Itoa(limit)}}, nil, &page, func() error {
				return export.Audit(cmd.OutOrStdout(), page.Entries, page.Count)
			})
		}),
	}
	cmd.Flags().StringVar(&since, "since", "", "how far back, such as 12h or 30d, as a `TIME`")
	cmd.Flags().IntVar(&limit, "limit", 100, "the most entries to show; 0 is all")
	a.register(cmd)
	return cmd
}
