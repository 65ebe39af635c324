package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/service/reducer"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/postgres"
	"github.com/gputally/gputally/internal/store/sqlite"
	"github.com/gputally/gputally/internal/store/stored"
	"github.com/gputally/gputally/internal/text/words"
)

func newMigrate() *cobra.Command {
	var f serveFlags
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
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			if err := readEnvironment(cmd, ""); err != nil {
				return err
			}
			file, err := f.merge()
			if err == nil {
				file.Data, err = dataOrDefault(file.Data)
			}
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			m := migrating{Basics: file.Basics, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
			return m.run(ctx)
		}),
	}
	f.registerStores(cmd)
	return cmd
}

type migrating struct {
	config.Basics
	stdout, stderr io.Writer
	told           time.Time
}

func (m *migrating) run(ctx context.Context) (err error) {
	database, err := checkStores(m.Basics)
	if err == nil && (database == nil || m.SamplesURL == "") {
		err = usage(errors.New("name both --books and --samples"))
	}
	if err != nil {
		return err
	}
	from, err := sqlite.OpenExisting(ctx, m.Data)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	to, err := database.Receive(ctx)
	if errors.Is(err, postgres.ErrStandby) {
		return fmt.Errorf("%w; stop its servers first", err)
	} else if err != nil {
		return err
	}
	defer to.Close()
	identity, err := m.moveSamples(ctx)
	for i := 0; i < len(stored.Tables) && err == nil; i++ {
		table := stored.Tables[i]
		err = to.Copy(ctx, from, table, func(done, all int64) { m.tell("books: "+table.Name, done, all) })
	}
	if err == nil {
		err = reducer.Moved(ctx, to, identity)
	}
	if err == nil {
		err = m.prove(ctx, from, to)
	}
	if err == nil {
		err = to.Received(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w. The move is not finished, and no server will use the copy until it is; run it again to go on", cmp.Or(ctx.Err(), err))
	}
	fmt.Fprintln(m.stdout, "The move is finished. Start the servers with the same --books and --samples.")
	return nil
}

// tell prints a line for each thing that is done, and one a second on the way.
func (m *migrating) tell(what string, done, all int64) {
	if all > 0 && (done == all || time.Since(m.told) > time.Second) {
		m.told = time.Now()
		fmt.Fprintf(m.stderr, "%s %d%%\n", what, 100*done/all)
	}
}

func (m *migrating) moveSamples(ctx context.Context) (identity string, err error) {
	all := new(store.Outgoing)
	if _, errDir := os.Stat(columnar.In(m.Data)); !errors.Is(errDir, os.ErrNotExist) {
		from, errOpen := columnar.Open(ctx, columnar.In(m.Data), store.SampleOptions{AtRest: true})
		if errOpen != nil {
			return "", errOpen
		}
		defer func() { err = errors.Join(err, from.Close()) }()
		if all, err = from.Outgoing(ctx); err != nil {
			return "", err
		}
	}
	to, err := clickhouse.Open(ctx, m.SamplesURL, store.SampleOptions{AtRest: true})
	if err != nil {
		return "", err
	}
	defer to.Close()
	var done, bytes int64
	for _, t := range all.Tables {
		for _, p := range t.Pieces {
			bytes += p.Bytes
		}
	}
	err = to.Receive(ctx, all, func(p store.Piece) {
		done += p.Bytes
		m.tell("samples", done, bytes)
	})
	return to.Identity(), err
}

// prove trusts the copy for nothing: it has to show each of the source's months.
func (m *migrating) prove(ctx context.Context, from, to store.Books) error {
	closed, err := server.ClosedDigests(ctx, from)
	if err != nil {
		return err
	}
	after, err := server.VerifyBooks(ctx, to)
	if err != nil {
		return err
	}
	printVerifications(m.stdout, after)
	same := len(after.Periods) == len(closed)
	for _, v := range after.Periods {
		same = same && v.Digest == closed[v.Period]
	}
	if !same || !after.OK {
		return fmt.Errorf("the copy does not bear out the source's %s; `gputally verify` tells whether the source does", words.Count(len(closed), "closed month"))
	}
	return nil
}
