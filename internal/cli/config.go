package cli

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/words"
)

func newConfig() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Check a server's settings, or have it read them again"}
	cmd.AddCommand(newConfigCheck(), newConfigReload())
	return cmd
}

func newConfigCheck() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a config file as serve would, and show what it comes to",
		Long: `Takes serve's flags and variables too, and reads every file that they name. It opens no store and
no port, so the SQL of alert rules is checked only by a start or a reload. It prints no secret.`,
		Example: `  gputally config check /etc/gputally/gputally.yaml`,
		Args:    cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := readEnvironment(cmd, ""); err != nil {
				return err
			}
			f.configFile = append(args, f.configFile)[0]
			p, err := f.prepare(cmd.ErrOrStderr(), false)
			if err == nil {
				_, err = net.ResolveTCPAddr("tcp", p.Listen)
			}
			if err == nil {
				p.describe(cmd.OutOrStdout(), cmp.Or(f.configFile, "none"))
			}
			return err
		}),
	}
	f.register(cmd)
	return cmd
}

func (p *serving) describe(out io.Writer, file string) {
	books, rules := "in the data directory", p.Alerts.Rules
	if p.database != nil {
		books = p.database.String()
	}
	if rules == nil {
		rules = alert.Builtin()
	}
	for _, line := range [][2]string{
		{"File", file}, {"Address", p.scheme() + p.Listen}, {"Data", p.Data}, {"Books", books},
		{"Samples", map[bool]string{true: "in the data directory", false: "in ClickHouse"}[p.SamplesURL == ""]}, {"Zone", p.zone.String()},
		{"Prices", map[bool]string{true: "those that the books have", false: "set at the start"}[p.priceBook == nil]},
		{"Access", words.Count(len(p.Access.Tokens), "token") + " beside those issued, and " + words.Count(len(p.Access.Groups), "group")},
		{"Follows", words.Count(len(p.Clusters), "cluster")}, {"Alerts", words.Count(len(rules), "rule") + ", to " + words.Count(len(p.Alerts.Receivers), "receiver")},
		{"Budgets", fmt.Sprint(len(p.Budgets))}, {"Forwards", "to " + words.Count(len(p.Samples.Targets), "target")},
	} {
		fmt.Fprintf(out, "%-9s %s\n", line[0], words.Printable(line[1]))
	}
	fmt.Fprintln(out, "The settings are valid.")
}

func newConfigReload() *cobra.Command {
	var a asking
	cmd := &cobra.Command{
		Use: "reload", Short: "Have a server read its prices, budgets, alerts, token files and groups again", Args: cobra.NoArgs,
		Long: "If anything is wrong with them, the server says what, and keeps all the old ones.",
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var done server.Reloaded
			return a.ask(cmd, "/api/v1/reload", nil, struct{}{}, &done, func() error {
				if len(done.AwaitRestart) > 0 {
					warn(cmd, []string{"These have changed, and apply only after a restart: " + strings.Join(done.AwaitRestart, ", ") + "."})
				}
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "Reloaded: %s prices, and %s.\n", map[bool]string{true: "new", false: "the same"}[done.PricesChanged], words.Count(done.Rules, "alert rule"))
				return err
			})
		}),
	}
	a.register(cmd)
	return cmd
}
