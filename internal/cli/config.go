package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/serve"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/words"
)

func newConfig() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Check a server's settings, or have it read them again"}
	cmd.AddCommand(newConfigCheck(), newConfigReload())
	return cmd
}

func newConfigCheck() *cobra.Command {
	var flags serve.Flags
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a config file as serve would, and show what it comes to",
		Long: `Takes serve's flags and variables too, and reads every file that they name. It opens no store and
no port, so the SQL of alert rules is checked only by a start or a reload. It prints no secret.`,
		Example: `  gputally config check /etc/gputally/gputally.yaml`,
		Args:    cobra.MaximumNArgs(1),
		RunE:    command.Action(func(cmd *cobra.Command, args []string) error { return checkConfig(cmd, &flags, args) }),
	}
	registerServer(cmd, &flags)
	return cmd
}

func checkConfig(cmd *cobra.Command, flags *serve.Flags, args []string) error {
	if err := command.ReadEnvironment(cmd, ""); err != nil {
		return err
	}
	flags.ConfigFile = firstOr(args, flags.ConfigFile)
	prepared, err := serve.Prepare(*flags, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	settings, err := prepared.Describe()
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	for _, setting := range slices.Insert(settings, 0, serve.Setting{Name: "File", Value: cmp.Or(flags.ConfigFile, "none")}) {
		fmt.Fprintf(out, "%-9s %s\n", setting.Name, words.Printable(setting.Value))
	}
	return printLine(out, "The settings are valid.")
}

func newConfigReload() *cobra.Command {
	var api apiFlags
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have a server read its prices, budgets, alerts, token files and groups again",
		Long:  "If anything is wrong with them, the server says what, and keeps all the old ones.",
		Args:  cobra.NoArgs,
	}
	cmd.RunE = command.Action(func(cmd *cobra.Command, _ []string) error {
		var reloaded wire.Reloaded
		if err := api.server.Post(cmd, "/api/v1/reload", nil, noBody, &reloaded); err != nil {
			return err
		}
		return api.format.print(cmd, reloaded, func(out io.Writer) error {
			if len(reloaded.AwaitRestart) > 0 {
				warn(cmd, "These have changed, and apply only after a restart: "+strings.Join(reloaded.AwaitRestart, ", ")+".")
			}
			which := "the same"
			if reloaded.PricesChanged {
				which = "new"
			}
			return printLine(out, "Reloaded: %s prices, and %s.", which, words.Count(reloaded.Rules, "alert rule"))
		})
	})
	api.register(cmd)
	return cmd
}
