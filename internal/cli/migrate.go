package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/offline"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/app/serve"
	"github.com/gputally/gputally/internal/cli/command"
)

type migrateCommand struct {
	flags        serve.Flags
	lastProgress time.Time
}

func newMigrate() *cobra.Command {
	var c migrateCommand
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move a data directory's books to PostgreSQL, and its samples to ClickHouse",
		Long: `Copies the books and the samples of a server that is stopped. If it is cut short, run it again:
it goes on from where it was. It then works every closed month out again from the copy, and lets
servers use that only if each has the digest and the figures that it was closed with.

The data directory keeps all it has, so a server can go back to it.`,
		Example: `  gputally migrate --data /var/lib/gputally \
    --books postgres://gputally@db/gputally --samples 'clickhouse://gputally@ch1,ch2/gputally?cluster=gpus'`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	registerStores(cmd, &c.flags)
	return cmd
}

func (c *migrateCommand) run(cmd *cobra.Command, _ []string) error {
	if err := command.ReadEnvironment(cmd, ""); err != nil {
		return err
	}
	settings, err := c.flags.Merge()
	if err != nil {
		return err
	}
	dir, err := process.DataDir(settings.Data)
	if err != nil {
		return err
	}
	database, err := serve.CheckStores(settings.Basics)
	if err != nil {
		return err
	}
	if database == nil || settings.SamplesURL == "" {
		return command.Usagef("name both --books and --samples")
	}

	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	move := offline.Migration{
		Dir:        dir,
		Database:   database,
		SamplesURL: settings.SamplesURL,
		OnProgress: func(part string, done, all int64) { c.printProgress(cmd.ErrOrStderr(), part, done, all) },
		OnVerified: func(months *wire.Verifications) { printVerifications(cmd.OutOrStdout(), months) },
	}
	if err := move.Run(ctx); err != nil {
		return err
	}
	return printLine(cmd.OutOrStdout(), "The move is finished. Start the servers with the same --books and --samples.")
}

// printProgress prints a line for each part that is done, and one a second on the way.
func (c *migrateCommand) printProgress(out io.Writer, part string, done, all int64) {
	if all > 0 && (done == all || time.Since(c.lastProgress) > time.Second) {
		c.lastProgress = time.Now()
		fmt.Fprintf(out, "%s %d%%\n", part, 100*done/all)
	}
}
