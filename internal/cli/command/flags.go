package command

import (
	"cmp"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/app/remote"
)

// Complete offers fixed values for a flag in the shell.
func Complete(cmd *cobra.Command, flag string, values ...string) {
	completions := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	if err := cmd.RegisterFlagCompletionFunc(flag, completions); err != nil {
		panic(err) // The flag's name is misspelt in our own code.
	}
}

// ReadEnvironment gives each flag that was not given the value of its variable. With the prefix "AGENT_",
// that is GPUTALLY_AGENT_LOG_LEVEL for --log-level. The flags in ignored take no variable.
func ReadEnvironment(cmd *cobra.Command, prefix string, ignored ...string) error {
	flags := cmd.Flags()
	// Prices on the command line replace those of the environment, in whichever form either gives them.
	if flags.Changed("prices") {
		ignored = append(ignored, "rate", "currency")
	}
	if flags.Changed("rate") {
		ignored = append(ignored, "prices")
	}

	var mistake error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "GPUTALLY_" + prefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(variable)
		if value == "" || flag.Changed || flag.Name == "help" || slices.Contains(ignored, flag.Name) {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			mistake = Usagef("%s: %.40q is no value for --%s", variable, value, flag.Name)
		}
	})
	return cmp.Or(mistake, Usage(cmd.ValidateFlagGroups()))
}

// RegisterLog adds --log-format and --log-level.
func RegisterLog(cmd *cobra.Command, format, level *string) {
	cmd.Flags().StringVar(format, "log-format", "", "`FORMAT` of the log: text or json (default text)")
	cmd.Flags().StringVar(level, "log-level", "", "the least `LEVEL` to log: debug, info, warn or error (default info)")
	Complete(cmd, "log-format", "text", "json")
	Complete(cmd, "log-level", "debug", "info", "warn", "error")
}

// ServerFlags say which server to ask.
type ServerFlags struct {
	Address   string
	TokenFile string
}

// Register adds --server and --token-file.
func (f *ServerFlags) Register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Address, "server", "",
		"`URL` of the server (default: $GPUTALLY_SERVER, or http://"+client.DefaultAddress+")")
	flags.StringVar(&f.TokenFile, "token-file", "", "`FILE` that holds the server's token (default: $GPUTALLY_TOKEN)")
}

// IsNamed reports whether the user named a server, as opposed to leaving it to the default address.
func (f *ServerFlags) IsNamed() bool { return f.Address != "" || os.Getenv("GPUTALLY_SERVER") != "" }

// Connect checks the address and reads the token. It sends nothing yet.
func (f *ServerFlags) Connect() (*remote.Server, error) {
	connection, err := remote.Connect(cmp.Or(f.Address, os.Getenv("GPUTALLY_SERVER"), client.DefaultAddress), "")
	if err != nil {
		return nil, err
	}
	connection.Token, err = process.ReadToken(f.TokenFile)
	if err != nil {
		return nil, err
	}
	return connection, nil
}

// Get connects, and sends one GET.
func (f *ServerFlags) Get(cmd *cobra.Command, path string, query url.Values, answer any) error {
	connection, err := f.Connect()
	if err != nil {
		return err
	}
	return connection.Get(cmd.Context(), path, query, answer)
}

// Post connects, and sends one POST of JSON.
func (f *ServerFlags) Post(cmd *cobra.Command, path string, query url.Values, body, answer any) error {
	connection, err := f.Connect()
	if err != nil {
		return err
	}
	return connection.Post(cmd.Context(), path, query, body, answer)
}
