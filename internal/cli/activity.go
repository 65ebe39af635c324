package cli

import (
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/cli/command"
)

// nodeWindowFlags are those of a command that asks a server about a span of time, and optionally one node.
type nodeWindowFlags struct {
	apiFlags
	window ledger.Request
	zone   string
	node   string
}

func (f *nodeWindowFlags) register(cmd *cobra.Command) {
	registerWindow(cmd, &f.window, "all that is known")
	flags := cmd.Flags()
	flags.StringVar(&f.zone, "tz", "", "`ZONE` of those times, and of the output (default: the local zone)")
	flags.StringVar(&f.node, "node", "", "only the node `NAME`")
	flags.IntVar(&f.window.Limit, "limit", 100, "show at most `N` lines; 0 is all")
	cmd.MarkFlagsMutuallyExclusive("since", "from", "month")
	f.apiFlags.register(cmd)
}

// query checks the flags, and returns them as parameters.
func (f *nodeWindowFlags) query() (url.Values, error) {
	zone, err := process.Zone(f.zone)
	if err != nil {
		return nil, err
	}
	// The server reads --since, by its own clock.
	fixed := f.window
	fixed.Since = ""
	if _, err := fixed.Query(zone, 0, 0); err != nil {
		return nil, command.Usage(err)
	}
	zoneName, err := process.ZoneName(zone)
	if err != nil {
		return nil, err
	}
	query := windowQuery(f.window)
	query.Set("tz", zoneName)
	query.Set("node", f.node)
	query.Set("limit", strconv.Itoa(f.window.Limit))
	return query, nil
}

type activityCommand struct {
	nodeWindowFlags
	by        string
	idleAfter string
}

func newActivity() *cobra.Command {
	var c activityCommand
	cmd := &cobra.Command{
		Use:   "activity",
		Short: "Say how long GPUs were active and idle, and for whom",
		Long: `Adds up what a server has made of the samples of GPUs, the most idle first. The answer
stays the same after the samples have expired.`,
		Example: `  gputally activity --month last
  gputally activity --since 2d --by account,job --idle-after 30m`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.by, "by", "node", "`KEYS` to group by: "+strings.Join(activity.Keys, ", "))
	cmd.Flags().StringVar(&c.idleAfter, "idle-after", "",
		"`TIME` for which a GPU must be quiet to be idle (default: the server's, or 5m)")
	command.Complete(cmd, "by", activity.Keys...)
	c.register(cmd)
	return cmd
}

func (c *activityCommand) run(cmd *cobra.Command, _ []string) error {
	if _, err := activity.ParseKeys(c.by); err != nil {
		return command.Usage(err)
	}
	query, err := c.query()
	if err != nil {
		return err
	}
	query.Set("by", c.by)
	query.Set("idle_after", c.idleAfter)
	var summary activity.Summary
	if err := c.server.Get(cmd, "/api/v1/activity", query, &summary); err != nil {
		return err
	}
	return c.format.print(cmd, &summary, func(out io.Writer) error {
		defer warn(cmd, summary.Warnings...)
		return export.Activity(out, &summary)
	})
}

type faultsCommand struct {
	nodeWindowFlags
	class    string
	onlyOpen bool
}

func newFaults() *cobra.Command {
	var c faultsCommand
	cmd := &cobra.Command{
		Use:   "faults",
		Short: "List the faults of GPUs and network links, and what to do about them",
		Example: `  gputally faults --open
  gputally faults --since 7d --class hardware --node gpu17`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.class, "class", "", "only the `CLASS` application, driver, hardware or unknown")
	cmd.Flags().BoolVar(&c.onlyOpen, "open", false, "only those that still last")
	command.Complete(cmd, "class", "application", "driver", "hardware", "unknown")
	c.register(cmd)
	return cmd
}

func (c *faultsCommand) run(cmd *cobra.Command, _ []string) error {
	query, err := c.query()
	if err != nil {
		return err
	}
	query.Set("class", c.class)
	query.Set("open", strconv.FormatBool(c.onlyOpen))
	var list activity.FaultList
	if err := c.server.Get(cmd, "/api/v1/faults", query, &list); err != nil {
		return err
	}
	return c.format.print(cmd, &list, func(out io.Writer) error {
		defer warn(cmd, list.Warnings...)
		return export.FaultList(out, &list)
	})
}
