package cli

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/text/words"
)

// windowQuery is the flags of a command that asks a server about a time and a node.
type windowQuery struct {
	server            serverFlags
	format            textOrJSON
	window            ledger.Request
	since, zone, node string
	limit             int
}

func (q *windowQuery) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&q.window.Month, "month", "", "`YYYY-MM`, this or last (default: all that is known)")
	flags.StringVar(&q.window.From, "from", "", "`TIME` at which the window starts")
	flags.StringVar(&q.window.To, "to", "", "first `TIME` after the window")
	flags.StringVar(&q.since, "since", "", "only the last `DURATION`, such as 15m or 2d")
	flags.StringVar(&q.zone, "tz", "", "`ZONE` of those times, and of the output (default: the local zone)")
	flags.StringVar(&q.node, "node", "", "only the node `NAME`")
	flags.IntVar(&q.limit, "limit", 100, "show at most `N` lines; 0 is all")
	cmd.MarkFlagsMutuallyExclusive("since", "from", "month")
	complete(cmd, "month", "last", "this")
	q.server.register(cmd)
	q.format.register(cmd)
}

// ask fills answer, and prints it as JSON or with table.
func (q *windowQuery) ask(cmd *cobra.Command, path string, query url.Values, answer any, table func() ([]string, error)) error {
	zone, err := zoneNamed(q.zone)
	if err == nil {
		q.window.Limit = q.limit
		_, err = q.window.Query(zone, 0, 0)
	}
	if err != nil {
		return usage(err)
	}
	name, err := zoneForServer(zone)
	if err != nil {
		return err
	}
	for key, value := range map[string]string{
		"month": q.window.Month, "from": q.window.From, "to": q.window.To, "since": q.since, "tz": name, "node": q.node, "limit": strconv.Itoa(q.limit),
	} {
		query.Set(key, value)
	}
	client, err := q.server.client()
	if err == nil {
		err = client.call(cmd.Context(), path, query, nil, answer)
	}
	if err != nil {
		return err
	} else if q.format.json {
		return export.JSON(cmd.OutOrStdout(), answer)
	}
	warnings, err := table()
	warn(cmd, warnings)
	return err
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", words.Printable(warning))
	}
}

func newActivity() *cobra.Command {
	var q windowQuery
	var by, after string
	cmd := &cobra.Command{
		Use:   "activity",
		Short: "Say how long GPUs were active and idle, and for whom",
		Long: `Adds up what a server has made of the samples of GPUs, the most idle first. The answer
stays the same after the samples have expired.`,
		Example: `  gputally activity --month last
  gputally activity --since 2d --by account,job --idle-after 30m`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if _, err := activity.ParseKeys(by); err != nil {
				return usage(err)
			}
			var report activity.Summary
			return q.ask(cmd, "/api/v1/activity", url.Values{"by": {by}, "idle_after": {after}}, &report, func() ([]string, error) {
				return report.Warnings, export.Activity(cmd.OutOrStdout(), &report)
			})
		}),
	}
	cmd.Flags().StringVar(&by, "by", "node", "`KEYS` to group by: "+strings.Join(activity.Keys, ", "))
	cmd.Flags().StringVar(&after, "idle-after", "", "`TIME` for which a GPU must be quiet to be idle (default: the server's, or 5m)")
	complete(cmd, "by", activity.Keys...)
	q.register(cmd)
	return cmd
}

func newFaults() *cobra.Command {
	var q windowQuery
	var class string
	var open bool
	cmd := &cobra.Command{
		Use:   "faults",
		Short: "List the faults of GPUs and network links, and what to do about them",
		Example: `  gputally faults --open
  gputally faults --since 7d --class hardware --node gpu17`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list activity.FaultList
			return q.ask(cmd, "/api/v1/faults", url.Values{"class": {class}, "open": {strconv.FormatBool(open)}}, &list, func() ([]string, error) {
				return list.Warnings, export.FaultList(cmd.OutOrStdout(), &list)
			})
		}),
	}
	cmd.Flags().StringVar(&class, "class", "", "only the `CLASS` application, driver, hardware or unknown")
	cmd.Flags().BoolVar(&open, "open", false, "only those that still last")
	complete(cmd, "class", "application", "driver", "hardware", "unknown")
	q.register(cmd)
	return cmd
}
