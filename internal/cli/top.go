package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

type topCommand struct {
	node        nodeFlags
	server      serverFlags
	prices      priceFlags
	format      textOrJSON
	order       string
	local, once bool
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
		RunE: action(c.run),
	}
	c.server.register(cmd)
	c.node.register(cmd)
	c.prices.register(cmd)
	c.format.register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&c.local, "local", false, "read this machine's GPUs, and ask no server")
	flags.BoolVar(&c.once, "once", false, "print once, even on a terminal")
	flags.DurationVar(&c.node.Period, "period", 2*time.Second, "`TIME` between updates")
	flags.StringVar(&c.order, "sort", boardOrders[0], "`ORDER`: "+strings.Join(boardOrders, ", "))
	complete(cmd, "sort", boardOrders...)
	cmd.MarkFlagsMutuallyExclusive("local", "server")
	return cmd
}

var boardOrders = []string{"node", "idle", "busy", "memory"}

func sortBoard(b *activity.Board, order string) {
	// Each is larger for what comes first.
	weight := func(gpu activity.LiveGPU) float64 {
		switch {
		case order == "idle" && gpu.QuietSince != nil:
			return b.Time.Sub(*gpu.QuietSince).Seconds()
		case order == "busy" && gpu.Utilization != nil:
			return *gpu.Utilization
		case order == "memory" && gpu.MemoryUsed != nil:
			return *gpu.MemoryUsed
		}
		return -1
	}
	b.GPUs = slices.Clone(b.GPUs)
	slices.SortStableFunc(b.GPUs, func(x, y activity.LiveGPU) int { return cmp.Compare(weight(y), weight(x)) })
}

type boardSource func(context.Context) (*activity.Board, error)

func (c *topCommand) run(cmd *cobra.Command, _ []string) error {
	ctx, stop := untilSignal(cmd)
	defer stop()
	if !slices.Contains(boardOrders, c.order) {
		return usage(fmt.Errorf("sort: use one of %s", strings.Join(boardOrders, ", ")))
	}
	options, err := c.node.options(slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	book, text, err := c.prices.load(time.Local)
	if err != nil {
		return err
	}
	var fetch boardSource
	var board *activity.Board
	if !c.local {
		if fetch, err = c.fromServer(text); err == nil {
			board, err = fetch(ctx)
		}
	}
	if c.local || errors.As(err, new(passingError)) && !c.server.named() {
		if fetch, err = fromThisMachine(ctx, options, book); err == nil {
			board, err = fetch(ctx)
		}
	}
	if err != nil {
		return err
	}
	in, inIsFile := cmd.InOrStdin().(*os.File)
	out, outIsFile := cmd.OutOrStdout().(*os.File)
	if !c.once && !c.format.json && inIsFile && outIsFile && term.IsTerminal(int(in.Fd())) && term.IsTerminal(int(out.Fd())) {
		return (&screen{in: in, out: out, order: c.order, board: board}).run(ctx, fetch, options.Period)
	}
	if sortBoard(board, c.order); c.format.json {
		return export.JSON(cmd.OutOrStdout(), board)
	}
	lines, heading, rows := export.Board(board)
	if len(rows) > 0 {
		lines = slices.Concat(lines, []string{"", heading}, rows)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), strings.Join(lines, "\n")+"\n")
	return err
}

// fromServer shows only the node of --node, if that is given.
func (c *topCommand) fromServer(prices []byte) (boardSource, error) {
	client, err := c.server.client()
	return func(ctx context.Context) (*activity.Board, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		board := new(activity.Board)
		return board, client.call(ctx, "/api/v1/gpus", url.Values{"prices": {string(prices)}, "node": {c.node.Node}}, nil, board)
	}, err
}

func fromThisMachine(ctx context.Context, options agent.Options, book *pricing.Book) (boardSource, error) {
	live := &activity.Live{Rules: activity.DefaultRules}
	options.Sink = func(_ context.Context, rows []sample.Row) error {
		live.Add(rows, fleet.At(time.Now()))
		return nil
	}
	own, err := agent.New(ctx, options)
	return func(ctx context.Context) (*activity.Board, error) {
		own.Once(ctx)
		return live.Board("", fleet.At(time.Now()), activity.Context{Records: fleet.Settle(fleet.Records{Faults: own.Faults()}), Prices: book}), nil
	}, err
}
