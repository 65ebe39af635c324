package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/spf13/cobra"
)

const silencesPath = "/api/v1/alerts/silences"

func newSilence() *cobra.Command {
	var to serverFlags
	var signed signature
	var asked server.NewSilence
	cmd := &cobra.Command{
		Use:   "silence [ID]",
		Short: "Keep an alert, or those of a rule, from the receivers",
		Long:  "A silenced alert stays in the list, as silenced. It fires again if it still holds when the silence ends.",
		Example: `  gputally alerts silence 3f2a9c41d07b --reason "a new GPU is on order"
  gputally alerts silence --rule silent_agent --label node=gpu17 --for 3d --reason "in repair"`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, ids []string) error {
			asked.Alert = cmp.Or(ids...)
			asked.Signature = signed.Signature
			client, err := to.client()
			if err != nil {
				return err
			}
			var silence alert.Silence
			if err := client.post(cmd.Context(), silencesPath, nil, asked, &silence); err != nil {
				return err
			}
			return export.Silences(cmd.OutOrStdout(), []alert.Silence{silence}, time.Local)
		}),
	}
	cmd.Flags().StringVar(&asked.Rule, "rule", "", "silence the alerts of the rule with this `NAME`")
	cmd.Flags().StringToStringVar(&asked.Labels, "label", nil, "silence the alerts that have this `NAME=VALUE`")
	cmd.Flags().StringVar(&asked.For, "for", "", "how `LONG` (default: until the alert resolves; for a rule or labels, a day)")
	signed.register(cmd, true)
	to.register(cmd)
	return cmd
}

func newUnsilence() *cobra.Command {
	var to serverFlags
	cmd := &cobra.Command{
		Use:   "unsilence ID",
		Short: "End a silence, by its id or its alert's",
		Args:  cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, ids []string) error {
			client, err := to.client()
			if err != nil {
				return err
			}
			var ended alert.Silence
			if err := client.post(cmd.Context(), silencesPath+"/"+url.PathEscape(ids[0])+"/end", nil, struct{}{}, &ended); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Silence", words.Printable(ended.ID), "has ended.")
			return err
		}),
	}
	to.register(cmd)
	return cmd
}
