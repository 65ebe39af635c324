package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/service/backup"
)

func newRestore() *cobra.Command {
	var data string
	var force bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a data directory from a backup",
		Long: `Unpacks a backup into a directory that is empty or not there. It reads every file back and works
each closed month out again, and puts nothing in place unless all is well.`,
		Example: `  gputally restore nightly.tar.gz --data /var/lib/gputally`,
		Args:    cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) (err error) {
			ctx, stop := untilSignal(cmd)
			defer stop()
			if data, err = dataOrDefault(data); err != nil {
				return err
			}
			manifest, err := restore(cmd, args[0], data, func(staged string) error {
				all, err := verifyDirectory(ctx, staged)
				if all != nil {
					printVerifications(cmd.OutOrStdout(), all)
				}
				if err == nil && !all.OK {
					err = errors.New("a closed month differs")
				}
				if err != nil && all != nil && force {
					fmt.Fprintln(cmd.ErrOrStderr(), "warning:", err)
				} else if err != nil {
					return err
				}
				return atRest(ctx, staged, cmd, func(r resting) error {
					return r.audit.Do(ctx, r.who, "restore", args[0], func() error { return nil })
				})
			})
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s has %s.\n", data, describeBackup(manifest))
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&data, "data", "", "data `DIR` to make (default: $GPUTALLY_DATA, or ~/.local/share/gputally)")
	cmd.Flags().BoolVar(&force, "force", false, "restore it although a closed month differs, or a file of samples is damaged")
	return cmd
}

func restore(cmd *cobra.Command, name, data string, check func(staged string) error) (*backup.Manifest, error) {
	in := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	manifest, err := backup.Restore(in, data, check)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return manifest, nil
}
