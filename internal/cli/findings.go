package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/words"
)

func newFindings() *cobra.Command {
	var s selection
	var format textOrJSON
	var kinds, statuses, id string
	cmd := &cobra.Command{
		Use:   "findings [FILE...]",
		Short: "Say where GPU time was lost, what that cost, and who can put it right",
		Long: `Lists lost time, dearest first, each with its owner, evidence and a next step. No second is
in two findings. It takes the files and filters of statement, and with no files it asks the server.

Job records alone show slow starts, crash loops, node failures and stranded GPUs. Telemetry
adds idle and oversized jobs, kernel logs add faults, and step files add hangs and stragglers.`,
		Example: `  gputally findings --month this
  gputally findings jobs.txt metrics.txt steps.jsonl --rate 2.50
  gputally findings --kind idle,partial_use --account vision
  gputally findings mute 3f2a9c41d07b --reason "it serves the demo"`,
		Args: cobra.ArbitraryArgs,
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			choice, err := findings.ParseChoice(kinds, statuses)
			if choice.ID = id; err != nil {
				return usage(err)
			}
			records, err := s.open(cmd, paths)
			if err != nil {
				return err
			}
			list, err := records.findings(s.request, choice)
			if err != nil {
				return err
			} else if id != "" && list.FindingCount == 0 {
				return fmt.Errorf("no finding in that window has the id %.40q", id)
			}
			return s.answer(cmd, format, list, func() error { return export.Findings(cmd.OutOrStdout(), list) }, remarks{list.Warnings, list.Problems, records.unreadables()})
		}),
	}
	format.register(cmd)
	cmd.Flags().StringVar(&kinds, "kind", "", "only these `KINDS`: "+strings.Join(findings.Kinds, ", "))
	cmd.Flags().StringVar(&statuses, "status", "", "only these `STATUSES`: open, acknowledged, muted; or all (default: all but muted)")
	cmd.Flags().StringVar(&id, "id", "", "only the finding with this `ID`, with all its evidence")
	s.register(cmd, 0)
	s.registerTelemetry(cmd)
	cmd.Flags().Lookup("spread").Hidden = true
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if !format.json && !cmd.Flags().Changed("limit") {
			s.request.Limit = 20
		}
	}
	cmd.Flags().Lookup("limit").Usage = "show at most `N` findings; 0 is all (default: 20 in a table, all in JSON)"
	complete(cmd, "kind", findings.Kinds...)
	complete(cmd, "status", findings.Open, findings.Acknowledged, findings.Muted, "all")
	cmd.AddCommand(
		newReview("ack", findings.Acknowledged, "Say that a finding is known; it stays on the list", "acknowledge"),
		newReview("mute", findings.Muted, "Take a finding off the list, and out of alerts; it stays in the totals"),
		newReview("reopen", findings.Open, "Undo ack or mute", "unmute"),
	)
	return cmd
}

// signature is the flags that say who changes the books, and why.
type signature struct{ server.Signature }

func (s *signature) register(cmd *cobra.Command, needsReason bool) {
	cmd.Flags().StringVar(&s.Reason, "reason", "", "`TEXT` that says why")
	cmd.Flags().StringVar(&s.By, "by", "", "`NAME` to record (default: your login)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		s.By = cmp.Or(s.By, login())
		if needsReason && strings.TrimSpace(s.Reason) == "" {
			return errors.New("say why, with --reason")
		}
		return nil
	}
}

func newReview(name, status, short string, aliases ...string) *cobra.Command {
	var to serverFlags
	var signed signature
	cmd := &cobra.Command{
		Use: name + " ID...", Aliases: aliases, Short: short, Args: cobra.MinimumNArgs(1),
		RunE: action(func(cmd *cobra.Command, ids []string) error {
			client, err := to.client()
			for i := 0; i < len(ids) && err == nil; i++ {
				var review findings.Review
				if err = client.post(cmd.Context(), "/api/v1/findings/reviews", nil, server.NewReview{ID: ids[i], Status: status, Signature: signed.Signature}, &review); err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), words.Printable(review.ID+" is "+review.Status))
				}
			}
			return err
		}),
	}
	signed.register(cmd, status != findings.Open)
	to.register(cmd)
	return cmd
}

func newNodes() *cobra.Command {
	var s selection
	var format textOrJSON
	var all bool
	cmd := &cobra.Command{
		Use:   "nodes [FILE...]",
		Short: "Rank nodes and GPUs by the damage that they did to jobs",
		Long: `Lists each node's and GPU's faults, the jobs that they killed or slowed, and what that cost.
Faults that a job's own code caused count for nothing. It prints the command that would take a
node out of service, and never runs it. With no files, it asks the server.`,
		Example: `  gputally nodes --since 30d
  gputally nodes jobs.txt kernel.log --node gpu17 --rate 2.50`,
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			records, err := s.open(cmd, paths)
			if err != nil {
				return err
			}
			list, err := records.nodes(s.request)
			if err != nil {
				return err
			}
			return s.answer(cmd, format, list, func() error { return export.Nodes(cmd.OutOrStdout(), list, all) }, remarks{list.Warnings, list.Problems, records.unreadables()})
		}),
	}
	format.register(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "show the nodes that did no damage too, as JSON always does")
	s.register(cmd, 0)
	s.registerTelemetry(cmd)
	cmd.Flags().Lookup("spread").Hidden = true
	return cmd
}
