package cli

import (
	"io"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
)

type auditCommand struct {
	apiFlags
	since string
	limit int
}

func newAudit() *cobra.Command {
	var c auditCommand
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "Show who did what as an admin, latest first",
		Example: `  gputally audit --since 30d`,
		Args:    cobra.NoArgs,
		RunE:    command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.since, "since", "", "only the last `DURATION`, such as 12h or 30d")
	cmd.Flags().IntVar(&c.limit, "limit", 100, "the most entries to show; 0 is all")
	c.register(cmd)
	return cmd
}

func (c *auditCommand) run(cmd *cobra.Command, _ []string) error {
	query := url.Values{"since": {c.since}, "limit": {strconv.Itoa(c.limit)}}
	var page wire.AuditPage
	if err := c.server.Get(cmd, "/api/v1/audit", query, &page); err != nil {
		return err
	}
	return c.format.print(cmd, page, func(out io.Writer) error { return export.Audit(out, page.Entries, page.Count) })
}
