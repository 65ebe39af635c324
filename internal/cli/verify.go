package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
	"github.com/gputally/gputally/internal/text/words"
)

func newVerify() *cobra.Command {
	var a asking
	var month, data, file string
	cmd := &cobra.Command{
		Use:   "verify [MONTH]",
		Short: "Work closed months out again from the stored records, and compare",
		Long: `Checks each closed month's digest, and every figure of its statement and invoices. Of a backup or a
data directory it also reads every file. The exit status is 1 if any differs, or is damaged.`,
		Example: `  gputally verify last
  gputally verify --backup nightly.tar.gz`,
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			all := new(server.Verifications)
			table := func() error {
				printVerifications(cmd.OutOrStdout(), all)
				return nil
			}
			switch {
			case data+file == "":
				err = a.ask(cmd, "/api/v1/periods/verify", url.Values{"month": {month}}, nil, all, table)
			case month != "":
				return usage(errors.New("a backup or a data directory is checked whole, so name no month"))
			case file != "":
				all, err = verifyBackup(cmd, file)
			default:
				all, err = verifyDirectory(cmd.Context(), data)
			}
			if data+file != "" && all != nil {
				err = errors.Join(a.print(cmd, all, table), err)
			}
			if err == nil && !all.OK {
				return errReported
			}
			return err
		}),
	}
	monthArgument(cmd, &month, " (default: all)")
	cmd.Flags().StringVar(&file, "backup", "", "check this `FILE`, by restoring it to the temporary folder")
	cmd.Flags().StringVar(&data, "data", "", "check this data `DIR` of a server that is stopped; an older format is upgraded")
	a.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("backup", "data", "server")
	return cmd
}

func printVerifications(out io.Writer, all *server.Verifications) {
	for _, v := range all.Periods {
		fmt.Fprintln(out, words.Printable(v.Period+map[bool]string{true: " is as it was closed: ", false: " DIFFERS from "}[v.OK]+v.Digest))
		for _, difference := range v.Differences {
			fmt.Fprintln(out, " ", words.Printable(difference))
		}
	}
	if len(all.Periods) == 0 {
		fmt.Fprintln(out, "No month is closed.")
	}
}

// verifyBackup restores it to a temporary folder.
func verifyBackup(cmd *cobra.Command, name string) (all *server.Verifications, _ error) {
	ctx, stop := untilSignal(cmd)
	defer stop()
	dir, err := os.MkdirTemp("", "gputally-verify-")
	if err != nil {
		return nil, err
	}
	manifest, err := restore(cmd, name, dir, func(staged string) (err error) {
		all, err = verifyDirectory(ctx, staged)
		return err
	})
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s is whole, and has %s.\n", name, describeBackup(manifest))
	}
	return all, errors.Join(err, os.RemoveAll(dir))
}

// verifyDirectory reads every file of one that no server has. If only samples are damaged, it
// returns the months too.
func verifyDirectory(ctx context.Context, data string) (_ *server.Verifications, err error) {
	books, err := sqlite.OpenExisting(ctx, data)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, books.Close()) }()
	all, err := server.VerifyBooks(ctx, books)
	if err != nil {
		return nil, err
	} else if _, err := os.Stat(columnar.In(data)); errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	return all, columnar.Check(ctx, columnar.In(data))
}
