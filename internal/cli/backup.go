package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/offline"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/backup"
)

type backupCommand struct {
	server  command.ServerFlags
	dataDir string
}

func newBackup() *cobra.Command {
	var c backupCommand
	cmd := &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save a server's books and samples in one file, while it runs",
		Long: `The file has every write that was acknowledged before the backup began. It gets its name only
once it is whole. With - it goes to standard output, and with no name to gputally-TIME.tar.gz.`,
		Example: `  gputally backup nightly.tar.gz
  gputally verify --backup nightly.tar.gz
  gputally backup --data /var/lib/gputally - | gpg --symmetric > nightly.gpg`,
		Args: cobra.MaximumNArgs(1),
		RunE: command.Action(c.run),
	}
	c.server.Register(cmd)
	cmd.Flags().StringVar(&c.dataDir, "data", "",
		"read this data `DIR` in place of asking a server, which may be running")
	cmd.MarkFlagsMutuallyExclusive("data", "server")
	return cmd
}

func (c *backupCommand) run(cmd *cobra.Command, args []string) error {
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	name := firstOr(args, "gputally-"+time.Now().UTC().Format("20060102-150405")+".tar.gz")

	var manifest *backup.Manifest
	err := writeWhole(name, cmd.OutOrStdout(), func(out io.Writer) (err error) {
		manifest, err = offline.CopyChecked(out, func(w io.Writer) error { return c.fetch(ctx, w) })
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s has %s.\n", name, describeBackup(manifest))
	return nil
}

func (c *backupCommand) fetch(ctx context.Context, out io.Writer) error {
	if c.dataDir != "" {
		return offline.WriteBackup(ctx, c.dataDir, out)
	}
	connection, err := c.server.Connect()
	if err != nil {
		return err
	}
	return connection.Get(ctx, "/api/v1/backup", nil, out)
}

// writeWhole leaves an existing file of that name as it is, unless write succeeds.
func writeWhole(name string, stdout io.Writer, write func(io.Writer) error) error {
	if name == "-" {
		return write(stdout)
	}
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return command.Usagef("%s is not a plain file; name one, or - for standard output", name)
	}
	return backup.WriteFile(name, write)
}

func describeBackup(manifest *backup.Manifest) string {
	contents := "the books, and no samples,"
	if manifest.Samples {
		contents = "the books and the samples"
	}
	return contents + " as of " + manifest.Time.Format(time.RFC3339)
}

// openBackup opens a file, or standard input for "-".
func openBackup(cmd *cobra.Command, name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(name)
}

type restoreCommand struct {
	dataDir string
	force   bool
}

func newRestore() *cobra.Command {
	var c restoreCommand
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a data directory from a backup",
		Long: `Unpacks a backup into a directory that is empty or not there. It reads every file back and works
each closed month out again, and puts nothing in place unless all is well.`,
		Example: `  gputally restore nightly.tar.gz --data /var/lib/gputally`,
		Args:    cobra.ExactArgs(1),
		RunE:    command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.dataDir, "data", "",
		"data `DIR` to make (default: $GPUTALLY_DATA, or ~/.local/share/gputally)")
	cmd.Flags().BoolVar(&c.force, "force", false,
		"restore it although a closed month differs, or a file of samples is damaged")
	return cmd
}

func (c *restoreCommand) run(cmd *cobra.Command, args []string) error {
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	name := args[0]
	dir, err := process.DataDir(c.dataDir)
	if err != nil {
		return err
	}
	in, err := openBackup(cmd, name)
	if err != nil {
		return err
	}
	defer in.Close()

	restoration := offline.Restoration{
		Name:       name,
		Dir:        dir,
		Force:      c.force,
		OnVerified: func(months *wire.Verifications) { printVerifications(cmd.OutOrStdout(), months) },
		Stderr:     cmd.ErrOrStderr(),
	}
	manifest, err := restoration.Run(ctx, in)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s has %s.\n", dir, describeBackup(manifest))
	return nil
}
