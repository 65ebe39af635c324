package cli

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/app/nodeagent"
	"github.com/gputally/gputally/internal/cli/agentcmd"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/prices"
)

var boardOrders = []string{"node", "idle", "busy", "memory"}

type topCommand struct {
	node    agent.Options
	server  command.ServerFlags
	prices  prices.Flags
	format  outputFormat
	order   string
	isLocal bool
	once    bool
}

func newTop() *cobra.Command {
	var c topCommand
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch GPUs, their holders, idle time and cost per hour",
		Long: `Shows a server's whole fleet or, if none is named and none runs here, this machine.
Keys: s sorts, the arrows and page keys scroll, q quits. Into a pipe it prints once.`,
		Example: `  gputally top --server https://gpus.example.org --sort idle
  gputally top --local --rate 2.50`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	c.server.Register(cmd)
	agentcmd.RegisterNode(cmd, &c.node)
	registerPrices(cmd, &c.prices)
	c.format.register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&c.isLocal, "local", false, "read this machine's GPUs, and ask no server")
	flags.BoolVar(&c.once, "once", false, "print once, even on a terminal")
	flags.DurationVar(&c.node.Period, "period", 2*time.Second, "`TIME` between updates")
	flags.StringVar(&c.order, "sort", boardOrders[0], "`ORDER`: "+strings.Join(boardOrders, ", "))
	command.Complete(cmd, "sort", boardOrders...)
	cmd.MarkFlagsMutuallyExclusive("local", "server")
	return cmd
}

func (c *topCommand) run(cmd *cobra.Command, _ []string) error {
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	if !slices.Contains(boardOrders, c.order) {
		return command.Usagef("sort: use one of %s", strings.Join(boardOrders, ", "))
	}
	fetch, board, err := c.firstBoard(ctx)
	if err != nil {
		return err
	}

	keyboard, hasKeyboard := terminal(cmd.InOrStdin())
	display, hasDisplay := terminal(cmd.OutOrStdout())
	if hasKeyboard && hasDisplay && !c.once && !c.format.isJSON {
		view := &screen{in: keyboard, out: display, order: c.order, board: board}
		return view.run(ctx, fetch, c.node.Period)
	}
	sortBoard(board, c.order)
	return c.format.print(cmd, board, func(out io.Writer) error {
		lines, heading, rows := export.Board(board)
		if len(rows) > 0 {
			lines = slices.Concat(lines, []string{"", heading}, rows)
		}
		_, err := io.WriteString(out, strings.Join(lines, "\n")+"\n")
		return err
	})
}

// firstBoard chooses between the server and this machine, and returns that source with its first answer.
func (c *topCommand) firstBoard(ctx context.Context) (nodeagent.BoardSource, *activity.Board, error) {
	options, err := nodeagent.Complete(c.node, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	book, bookText, err := c.prices.Load(time.Local)
	if err != nil {
		return nil, nil, err
	}

	if !c.isLocal {
		fetch, err := c.serverBoard(bookText)
		if err != nil {
			return nil, nil, err
		}
		board, err := fetch(ctx)
		if noServerRunsHere := client.IsTemporary(err) && !c.server.IsNamed(); !noServerRunsHere {
			return fetch, board, err
		}
	}
	fetch, err := nodeagent.LocalBoard(ctx, options, book)
	if err != nil {
		return nil, nil, err
	}
	board, err := fetch(ctx)
	return fetch, board, err
}

// serverBoard shows only the node of --node, if that is given.
func (c *topCommand) serverBoard(priceBook []byte) (nodeagent.BoardSource, error) {
	connection, err := c.server.Connect()
	if err != nil {
		return nil, err
	}
	query := url.Values{"prices": {string(priceBook)}, "node": {c.node.Node}}
	return func(ctx context.Context) (*activity.Board, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		board := new(activity.Board)
		return board, connection.Get(ctx, "/api/v1/gpus", query, board)
	}, nil
}

// sortBoard gives the board its own, sorted copy of the GPUs. They come in the order "node".
func sortBoard(board *activity.Board, order string) {
	// The GPU with the largest weight comes first, and those with no reading come last.
	weight := func(gpu activity.LiveGPU) float64 {
		switch {
		case order == "idle" && gpu.QuietSince != nil:
			return board.Time.Sub(*gpu.QuietSince).Seconds()
		case order == "busy" && gpu.Utilization != nil:
			return *gpu.Utilization
		case order == "memory" && gpu.MemoryUsed != nil:
			return *gpu.MemoryUsed
		}
		return -1
	}
	board.GPUs = slices.Clone(board.GPUs)
	slices.SortStableFunc(board.GPUs, func(a, b activity.LiveGPU) int { return cmp.Compare(weight(b), weight(a)) })
}
