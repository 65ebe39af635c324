package cli

import (
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/app/doctor"
	"github.com/gputally/gputally/internal/app/nodeagent"
	"github.com/gputally/gputally/internal/cli/agentcmd"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/words"
)

type doctorCommand struct {
	node   agent.Options
	server command.ServerFlags
	format outputFormat
}

func newDoctor() *cobra.Command {
	// The period only has to be valid, since the GPUs are sampled once.
	c := doctorCommand{node: agent.Options{Period: time.Minute}}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine offers an agent, and how to mend what is missing",
		Long:  "Tries each source once, and then the server. The exit status is 1 if it finds a problem.",
		Args:  cobra.NoArgs,
		RunE:  command.Action(c.run),
	}
	agentcmd.RegisterNode(cmd, &c.node)
	c.server.Register(cmd)
	c.format.register(cmd)
	return cmd
}

func (c *doctorCommand) run(cmd *cobra.Command, _ []string) error {
	options, err := nodeagent.Complete(c.node, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	connection, err := c.server.Connect()
	if err != nil {
		return err
	}
	checks, err := doctor.Examine(cmd.Context(), options, connection, c.server.IsNamed())
	if err != nil {
		return err
	}

	answer := map[string]any{"node": options.Node, "checks": checks}
	if err := c.format.print(cmd, answer, func(out io.Writer) error { return printChecks(out, checks) }); err != nil {
		return err
	}
	if slices.ContainsFunc(checks, func(check doctor.Check) bool { return check.State == doctor.Problem }) {
		return command.ErrReported
	}
	return nil
}

func printChecks(out io.Writer, checks []doctor.Check) error {
	var text strings.Builder
	for _, check := range checks {
		fmt.Fprintf(&text, "%-8s %-14s %s\n", check.State, check.Name, words.Printable(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(&text, "%-23s %s\n", "", check.Fix)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
