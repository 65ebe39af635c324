package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/service/backup"
)

func newBackup() *cobra.Command {
	var from serverFlags
	var data string
	cmd := &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save a server's books and samples in one file, while it runs",
		Long: `The file has every write that was acknowledged before the backup began. It gets its name only
once it is whole. With - it goes to standard output, and with no name to gputally-TIME.tar.gz.`,
		Example: `  gputally backup nightly.tar.gz
  gputally verify --backup nightly.tar.gz
  gputally backup --data /var/lib/gputally - | gpg --symmetric > nightly.gpg`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilSignal(cmd)
			defer stop()
			name := append(args, "gputally-"+time.Now().UTC().Format("20060102-150405")+".tar.gz")[0]
			var manifest *backup.Manifest
			err := writeWhole(name, cmd.OutOrStdout(), func(out io.Writer) (err error) {
				manifest, err = checkedBackup(out, func(w io.Writer) error { return fetchBackup(ctx, from, data, w) })
				return err
			})
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s has %s.\n", name, describeBackup(manifest))
			}
			return err
		}),
	}
	from.register(cmd)
	cmd.Flags().StringVar(&data, "data", "", "read this data `DIR` in place of asking a server, which may be running")
	cmd.MarkFlagsMutuallyExclusive("data", "server")
	return cmd
}

func describeBackup(m *backup.Manifest) string {
	what := map[bool]string{true: "the books and the samples", false: "the books, and no samples,"}[m.Samples]
	return what + " as of " + m.Time.Format(time.RFC3339)
}

func fetchBackup(ctx context.Context, from serverFlags, data string, out io.Writer) error {
	if data == "" {
		client, err := from.client()
		if err != nil {
			return err
		}
		return client.call(ctx, "/api/v1/backup", nil, nil, out)
	}
	snapshot, err := backup.Take(ctx, data, version(), true)
	if err != nil {
		return err
	}
	return errors.Join(snapshot.Write(out), snapshot.Close())
}

// checkedBackup reads what fetch writes on its way to out.
func checkedBackup(out io.Writer, fetch func(io.Writer) error) (*backup.Manifest, error) {
	in, pipe := io.Pipe()
	fetched := make(chan error, 1)
	go func() {
		err := fetch(io.MultiWriter(out, pipe))
		fetched <- errors.Join(err, pipe.CloseWithError(err))
	}()
	manifest, err := backup.Read(in, func(string, io.Reader) error { return nil })
	_ = in.Close() // a pipe's does not fail
	if errFetch := <-fetched; errFetch != nil && !errors.Is(errFetch, io.ErrClosedPipe) {
		return nil, errFetch
	} else if err != nil {
		return nil, fmt.Errorf("the backup as it came: %w", err)
	}
	return manifest, nil
}

// writeWhole leaves a file of that name as it is unless write succeeds.
func writeWhole(name string, stdout io.Writer, write func(io.Writer) error) error {
	if name == "-" {
		return write(stdout)
	}
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return usage(fmt.Errorf("%s is not a plain file; name one, or - for standard output", name))
	}
	return backup.WriteFile(name, write)
}
