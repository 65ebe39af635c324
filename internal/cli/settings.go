package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
)

// serveFlags are those of a server.
type serveFlags struct {
	configFile, tokenFile      string
	basics                     config.Basics
	prices                     priceFlags
	node                       nodeFlags
	noAgent, kubernetes, slurm bool
}

func (f *serveFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.registerStores(cmd)
	flags.StringVar(&f.basics.Listen, "listen", "", "`ADDRESS` to listen on (default "+defaultAddress+")")
	flags.StringVar(&f.basics.Zone, "tz", "", "`ZONE` for requests that name none (default: the local zone)")
	flags.StringVar(&f.tokenFile, "token-file", "", "`FILE` that holds an admin's token (default: $GPUTALLY_TOKEN)")
	flags.StringVar(&f.basics.CertFile, "tls-cert", "", "serve HTTPS with the certificate in this `FILE`, which is read again when it changes")
	flags.StringVar(&f.basics.KeyFile, "tls-key", "", "`FILE` of that certificate's key")
	registerLog(cmd, &f.basics)
	f.prices.register(cmd)
	flags.BoolVar(&f.noAgent, "no-agent", false, "do not watch this machine's own GPUs")
	flags.BoolVar(&f.kubernetes, "kubernetes", false, "follow the cluster that kubectl would reach, or that this pod is in")
	flags.BoolVar(&f.slurm, "slurm", false, "follow the Slurm whose commands this machine has")
	f.node.registerSampling(cmd)
}

func (f *serveFlags) registerStores(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.configFile, "config", "", "YAML `FILE` of settings; flags and variables win over it")
	flags.StringVar(&f.basics.Data, "data", "", "data `DIR` (default: ~/.local/share/gputally)")
	flags.StringVar(&f.basics.BooksURL, "books", "", "keep the books in PostgreSQL, at this `URL`")
	flags.StringVar(&f.basics.SamplesURL, "samples", "", "keep the samples in ClickHouse, at this `URL`")
}

func registerLog(cmd *cobra.Command, into *config.Basics) {
	cmd.Flags().StringVar(&into.LogFormat, "log-format", "", "`FORMAT` of the log: text or json (default text)")
	cmd.Flags().StringVar(&into.LogLevel, "log-level", "", "the least `LEVEL` to log: debug, info, warn or error (default info)")
	complete(cmd, "log-format", "text", "json")
	complete(cmd, "log-level", "debug", "info", "warn", "error")
}

// readEnvironment gives each flag that was not given the value of its variable, such as
// GPUTALLY_LOG_LEVEL for --log-level with no prefix.
func readEnvironment(cmd *cobra.Command, prefix string, except ...string) (err error) {
	flags := cmd.Flags()
	if flags.Changed("prices") || flags.Changed("rate") {
		except = append(except, "prices", "rate", map[bool]string{true: "currency"}[flags.Changed("prices")])
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "GPUTALLY_" + prefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && flag.Name != "help" && !slices.Contains(except, flag.Name) && flags.Set(flag.Name, value) != nil {
			err = usage(fmt.Errorf("%s: %.40q is no value for --%s", variable, value, flag.Name))
		}
	})
	return cmp.Or(err, usage(cmd.ValidateFlagGroups()))
}

// settings are a server's flags over its file.
type settings struct {
	config.File
	zone      *time.Location
	priceBook []byte
}

// merge reads the file, and puts the flags over it.
func (f *serveFlags) merge() (file *config.File, err error) {
	if file = new(config.File); f.configFile != "" {
		if file, err = config.Read(f.configFile); err != nil {
			return nil, err
		}
	}
	b := f.basics
	file.Basics = config.Basics{
		Listen: cmp.Or(b.Listen, file.Listen, defaultAddress), Data: cmp.Or(b.Data, file.Data), Zone: cmp.Or(b.Zone, file.Zone), Prices: file.Prices,
		BooksURL: cmp.Or(b.BooksURL, file.BooksURL), SamplesURL: cmp.Or(b.SamplesURL, file.SamplesURL), CertFile: cmp.Or(b.CertFile, file.CertFile),
		KeyFile: cmp.Or(b.KeyFile, file.KeyFile), LogFormat: cmp.Or(b.LogFormat, file.LogFormat), LogLevel: cmp.Or(b.LogLevel, file.LogLevel),
	}
	for _, scheduler := range []string{kube.Scheduler, slurm.Scheduler} {
		wanted := map[string]bool{kube.Scheduler: f.kubernetes, slurm.Scheduler: f.slurm}[scheduler]
		if wanted && !slices.ContainsFunc(file.Clusters, func(c config.Cluster) bool { return c.Scheduler == scheduler }) {
			file.Clusters = append(file.Clusters, config.Cluster{Scheduler: scheduler})
		}
	}
	return file, nil
}

// resolve reads every file that the settings name, and changes nothing.
func (f *serveFlags) resolve() (*settings, error) {
	file, err := f.merge()
	if err != nil {
		return nil, err
	}
	s := &settings{File: *file}
	if s.zone, err = zoneNamed(s.Zone); err != nil {
		return nil, usage(err)
	} else if (s.CertFile == "") != (s.KeyFile == "") {
		return nil, usage(errors.New("give both --tls-cert and --tls-key"))
	}
	prices := cmp.Or(f.prices, priceFlags{file: s.Prices})
	// The server refuses overlapping entries, unless it has had this very book in force.
	if _, s.priceBook, err = prices.loadWith(pricing.ParseStored, s.zone); err != nil {
		return nil, err
	}
	secret, err := readToken(f.tokenFile)
	if secret != "" {
		name := map[bool]string{true: "GPUTALLY_TOKEN", false: filepath.Base(f.tokenFile)}[f.tokenFile == ""]
		s.Access.Tokens = append(s.Access.Tokens, access.FixedToken{Name: name, Secret: secret, Rights: access.Rights{Role: access.Admin, Scope: fleet.AllAccounts()}})
	}
	return s, err
}

// reloadable returns those that can change while a server runs.
func (s *settings) reloadable() server.Settings {
	return server.Settings{PriceBook: s.priceBook, Budgets: s.Budgets, Alerts: s.Alerts.Config, Access: s.Access}
}

// dataOrDefault returns a server's data directory.
func dataOrDefault(given string) (string, error) {
	if dir := cmp.Or(given, os.Getenv("GPUTALLY_DATA")); dir != "" {
		return dir, nil
	}
	return defaultData()
}

func defaultData() (string, error) {
	base := os.Getenv("XDG_DATA_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", usage(fmt.Errorf("name a data directory with --data: %w", err))
		}
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "gputally"), nil
}

// daemonLog reads the variables of an agent or a follower, and returns its log.
func daemonLog(cmd *cobra.Command, prefix string, flags *config.Basics) (*slog.Logger, error) {
	if err := readEnvironment(cmd, prefix); err != nil {
		return nil, err
	}
	log, err := config.NewLogger(cmd.ErrOrStderr(), flags.LogFormat, flags.LogLevel)
	return log, usage(err)
}

// tell says where a process is serving: in a sentence for people, or as an entry of a log in JSON.
func tell(stderr io.Writer, log *slog.Logger, format string, args ...any) {
	if _, isJSON := log.Handler().(*slog.JSONHandler); isJSON {
		log.Info(fmt.Sprintf(format, args...))
	} else {
		fmt.Fprintf(stderr, format+"\n", args...)
	}
}
