package cli

import (
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/alerting/alert"
)

const silencesPath = "/api/v1/alerts/silences"

type silenceCommand struct {
	server  command.ServerFlags
	request wire.NewSilence
}

func newSilence() *cobra.Command {
	var c silenceCommand
	cmd := &cobra.Command{
		Use:   "silence [ID]",
		Short: "Keep an alert, or those of a rule, from the receivers",
		Long:  "A silenced alert stays in the list, as silenced. It fires again if it still holds when the silence ends.",
		Example: `  gputally alerts silence 3f2a9c41d07b --reason "a new GPU is on order"
  gputally alerts silence --rule silent_agent --label node=gpu17 --for 3d --reason "in repair"`,
		Args: cobra.MaximumNArgs(1),
		RunE: command.Action(c.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&c.request.Rule, "rule", "", "silence the alerts of the rule with this `NAME`")
	flags.StringToStringVar(&c.request.Labels, "label", nil, "silence the alerts that have this `NAME=VALUE`")
	flags.StringVar(&c.request.For, "for", "",
		"how `LONG` (default: until the alert resolves; for a rule or labels, a day)")
	registerSignature(cmd, &c.request.Signature, true)
	c.server.Register(cmd)
	return cmd
}

func (c *silenceCommand) run(cmd *cobra.Command, ids []string) error {
	c.request.Alert = firstOr(ids, "")
	var silence alert.Silence
	if err := c.server.Post(cmd, silencesPath, nil, c.request, &silence); err != nil {
		return err
	}
	return export.Silences(cmd.OutOrStdout(), []alert.Silence{silence}, time.Local)
}

func newUnsilence() *cobra.Command {
	var to command.ServerFlags
	cmd := &cobra.Command{Use: "unsilence ID", Short: "End a silence, by its id or its alert's", Args: cobra.ExactArgs(1)}
	cmd.RunE = command.Action(func(cmd *cobra.Command, ids []string) error {
		var ended alert.Silence
		if err := to.Post(cmd, silencesPath+"/"+url.PathEscape(ids[0])+"/end", nil, noBody, &ended); err != nil {
			return err
		}
		return printLine(cmd.OutOrStdout(), "Silence %s has ended.", ended.ID)
	})
	to.Register(cmd)
	return cmd
}
