package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// resting is the books of a server that is stopped, as the user of this machine may change them.
type resting struct {
	keys  *access.Keyring
	audit *audit.Log
	who   access.Identity
}

func login() string {
	if current, err := user.Current(); err == nil {
		return cmp.Or(os.Getenv("SUDO_USER"), current.Username)
	}
	return ""
}

func atRest(ctx context.Context, data string, cmd *cobra.Command, work func(resting) error) error {
	books, err := sqlite.Open(ctx, data)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	r := resting{audit: &audit.Log{Books: books, Now: time.Now, Copy: log}, who: access.Local(cmp.Or(login(), "unknown"), access.ByMachine)}
	if r.keys, err = access.Open(ctx, books, time.Now); err == nil {
		err = work(r)
	}
	return errors.Join(err, books.Close())
}

// tokenFlags choose between a server and the data directory of one that is stopped.
type tokenFlags struct {
	asking
	data string
}

func (f *tokenFlags) register(cmd *cobra.Command) {
	f.asking.register(cmd)
	cmd.Flags().StringVar(&f.data, "data", "", "use this data `DIR` of a server that is stopped, which needs no token")
	cmd.MarkFlagsMutuallyExclusive("data", "server")
}

// do has direct fill answer if there is a data directory, and else the server.
func (f *tokenFlags) do(cmd *cobra.Command, path string, query url.Values, body, answer any, direct func(resting) error, table func() error) error {
	if f.data == "" {
		return f.ask(cmd, "/api/v1/tokens"+path, query, body, answer, table)
	} else if err := atRest(cmd.Context(), f.data, cmd, direct); err != nil {
		return err
	}
	return f.print(cmd, answer, table)
}

func newToken() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Aliases: []string{"tokens"}, Short: "Create, list and revoke tokens",
		Long: `A steps token sends training steps, an agent's a node's samples and faults, and an ingest token
any record. A viewer reads, and an admin does everything. A server keeps only a digest of each.
Once it has one, every request needs one, on loopback too.`,
	}
	cmd.AddCommand(newTokenCreate(), newTokenList(), newTokenRevoke())
	return cmd
}

func newTokenCreate() *cobra.Command {
	var f tokenFlags
	var asked access.NewToken
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a token, and print its secret this once", Args: cobra.ExactArgs(1),
		Example: `  gputally token create root --role admin --data /var/lib/gputally > admin.token
  gputally token create gpu01 --role agent --node gpu01 > agent.token
  gputally token create hpc --role ingest --cluster hpc > follower.token
  gputally token create jobs --role steps > steps.token
  gputally token create vision-lead --role viewer --account vision --expires 90d`,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if _, err := asked.Rights(); err != nil {
				return usage(err)
			}
			for flag, value := range map[string]string{"account": strings.Join(asked.Accounts, ""), "cluster": asked.Cluster, "node": asked.Nodes} {
				if cmd.Flags().Changed(flag) && value == "" { // as from a variable that is not set
					return usage(fmt.Errorf("--%s names none; leave it out for all", flag))
				}
			}
			asked.Name = args[0]
			issued := new(access.Issued)
			return f.do(cmd, "", nil, asked, &issued, func(r resting) error {
				return r.audit.Do(cmd.Context(), r.who, "create token", fmt.Sprintf("%+v", asked), func() (err error) {
					issued, err = r.keys.Issue(cmd.Context(), asked, r.who)
					return err
				})
			}, func() error {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), issued.Secret)
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&asked.Role, "role", string(access.Viewer), "steps, agent, ingest, viewer or admin")
	cmd.Flags().StringVar(&asked.Nodes, "node", "", "bind an agent's token to these `NODES`, such as gpu01 or gpu[01-64]")
	cmd.Flags().StringVar(&asked.Cluster, "cluster", "", "bind an ingest token to the records of this `CLUSTER`, for its follower")
	cmd.Flags().StringSliceVar(&asked.Accounts, "account", nil, "limit a viewer to this `ACCOUNT`; repeat it for more")
	cmd.Flags().StringVar(&asked.Expires, "expires", "", "end it after this `TIME`, such as 90d (default: never)")
	complete(cmd, "role", access.Roles...)
	f.register(cmd)
	return cmd
}

func newTokenList() *cobra.Command {
	var f tokenFlags
	cmd := &cobra.Command{
		Use: "list", Short: "List the tokens that were created", Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.TokenList
			if f.data != "" {
				if err := sqlite.Exists(f.data); err != nil {
					return err
				}
			}
			return f.do(cmd, "", nil, nil, &list, func(r resting) error {
				list.Tokens = r.keys.Tokens()
				return nil
			}, func() error { return export.Tokens(cmd.OutOrStdout(), list.Tokens, time.Now()) })
		}),
	}
	f.register(cmd)
	return cmd
}

func newTokenRevoke() *cobra.Command {
	var f tokenFlags
	cmd := &cobra.Command{
		Use: "revoke NAME", Short: "End a token at once", Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			token := new(access.Token)
			return f.do(cmd, "/revoke", url.Values{"name": args}, struct{}{}, &token, func(r resting) error {
				return r.audit.Do(cmd.Context(), r.who, "revoke token", args[0], func() (err error) {
					token, err = r.keys.Revoke(cmd.Context(), args[0])
					return err
				})
			}, func() error {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), token.Name, "is revoked.")
				return err
			})
		}),
	}
	f.register(cmd)
	return cmd
}
