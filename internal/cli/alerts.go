package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/literal"
)

func newAlerts() *cobra.Command {
	var a asking
	var all bool
	var rule string
	var accounts []string
	var limit int
	cmd := &cobra.Command{
		Use: "alerts", Short: "List the alerts that fire", Args: cobra.NoArgs,
		Long: "The built-in rules need no set-up. Rules of your own, and where alerts go, are in the server's config file.",
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.AlertList
			query := url.Values{"rule": {rule}, "account": accounts, "limit": {strconv.Itoa(limit)}, "state": {map[bool]string{false: alert.Firing}[all]}}
			return a.ask(cmd, "/api/v1/alerts", query, nil, &list, func() error {
				for _, r := range list.Rules {
					if r.Error != nil {
						list.Warnings = append(list.Warnings, "The rule "+r.Name+": "+*r.Error)
					}
				}
				for _, r := range list.Receivers {
					if r.Error != nil {
						list.Warnings = append(list.Warnings, fmt.Sprintf("The receiver %s, for which %d wait: %s", r.Name, r.Waiting, *r.Error))
					}
				}
				warn(cmd, list.Warnings)
				zone, _ := zoneNamed("") // the local one is always there
				if err := export.Alerts(cmd.OutOrStdout(), list.Alerts, list.Count, zone, ""); err != nil {
					return err
				}
				return export.Silences(cmd.OutOrStdout(), list.Silences, zone)
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "also those that are pending or silenced, or were resolved in the last week")
	cmd.Flags().StringVar(&rule, "rule", "", "only those of the rule with this `NAME`")
	cmd.Flags().StringSliceVar(&accounts, "account", nil, "only those of these `ACCOUNTS`")
	cmd.Flags().IntVar(&limit, "limit", 100, "show at most `N`; 0 is all")
	a.register(cmd)
	cmd.AddCommand(newAlertTest(), newSilence(), newUnsilence())
	return cmd
}

func newAlertTest() *cobra.Command {
	var a asking
	var window server.Window
	var test server.AlertTest
	var configFile string
	var above float64
	cmd := &cobra.Command{
		Use:   "test [RULE]",
		Short: "Replay a rule over history, and show when it would have fired",
		Long:  "The rule is one of the server's, one of a config file, or a query. Nothing is sent. The default window is the last day.",
		Example: `  gputally alerts test idle_holder --for 2h --since 7d
  gputally alerts test ecc_errors --config gputally.yaml
  gputally alerts test --sql "SELECT node FROM gpu_readings WHERE ts > now() - INTERVAL 5 MINUTE AND power_watts > 650"`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 && test.Rule.SQL == "" {
				return usage(errors.New("name a rule, or give --sql"))
			} else if cmd.Flags().Changed("above") {
				test.Rule.Above = &above
			}
			test.Rule.Name = append(names, "test")[0]
			if configFile != "" {
				if err := fillFromConfig(&test.Rule, configFile); err != nil {
					return err
				}
			}
			zone, err := zoneNamed(window.Zone)
			if err != nil {
				return usage(err)
			}
			window.Zone, _ = zoneForServer(zone) // one with no name leaves it to the server
			var replay server.AlertReplay
			query := url.Values{"month": {window.Month}, "from": {window.From}, "to": {window.To}, "since": {window.Since}, "tz": {window.Zone}}
			return a.ask(cmd, "/api/v1/alerts/test", query, test, &replay, func() error {
				warn(cmd, replay.Warnings)
				return export.Alerts(cmd.OutOrStdout(), replay.Alerts, len(replay.Alerts), zone, fmt.Sprintf(" in %d checks from %s to %s", replay.Checks, replay.From, replay.To))
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&configFile, "config", "", "config `FILE` that has the rule")
	flags.StringVar(&test.Rule.SQL, "sql", "", "`QUERY` whose rows are alerts")
	flags.StringVar(&test.Rule.For, "for", "", "how `LONG` it must be so (default: as the rule says)")
	flags.Float64Var(&above, "above", 0, "`NUMBER` for a built-in rule's threshold")
	flags.StringVar(&test.Every, "every", "", "`TIME` between checks (default: so that there are about 200)")
	flags.StringVar(&window.Since, "since", "", "how far `BACK`, such as 7d")
	flags.StringVar(&window.Month, "month", "", "`YYYY-MM`, this or last")
	flags.StringVar(&window.From, "from", "", "`TIME` of the first check")
	flags.StringVar(&window.To, "to", "", "`TIME` after which there is none")
	flags.StringVar(&window.Zone, "tz", "", "`ZONE` of the times (default: the local zone)")
	a.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("config", "sql")
	return cmd
}

// fillFromConfig gives a rule what a file says of it, and no flag did.
func fillFromConfig(rule *alert.Definition, file string) error {
	settings, err := config.Read(file)
	if err != nil {
		return err
	}
	written := settings.Alerts.Written
	at := slices.IndexFunc(written, func(d alert.Definition) bool { return literal.Key(d.Name) == literal.Key(rule.Name) })
	if at < 0 {
		return fmt.Errorf("%s has no rule %.40q", file, rule.Name)
	}
	written[at].For, written[at].Above = cmp.Or(rule.For, written[at].For), cmp.Or(rule.Above, written[at].Above)
	*rule = written[at]
	return nil
}
