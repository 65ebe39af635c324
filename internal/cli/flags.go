package cli

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/prices"
)

// apiFlags are those of a command that asks a server, and prints its answer as a table or as JSON.
type apiFlags struct {
	server command.ServerFlags
	format outputFormat
}

func (f *apiFlags) register(cmd *cobra.Command) {
	f.server.Register(cmd)
	f.format.register(cmd)
	cmd.Flags().SortFlags = false
}

// noBody is the body of a POST that has only parameters.
var noBody = struct{}{}

func registerPrices(cmd *cobra.Command, given *prices.Flags) {
	registerPriceBook(cmd, given)
	cmd.Flags().StringVar(&given.Rate, "rate", "", "one `PRICE` for every GPU-hour")
	cmd.Flags().StringVar(&given.Currency, "currency", "", "`CODE` of the currency of --rate (default USD)")
	cmd.MarkFlagsMutuallyExclusive("prices", "rate")
}

func registerPriceBook(cmd *cobra.Command, given *prices.Flags) {
	cmd.Flags().StringVar(&given.File, "prices", "", "price book: a YAML `FILE`")
}

// registerSignature adds the flags that say who changes the books, and why.
func registerSignature(cmd *cobra.Command, signature *wire.Signature, needsReason bool) {
	cmd.Flags().StringVar(&signature.Reason, "reason", "", "`TEXT` that says why")
	cmd.Flags().StringVar(&signature.By, "by", "", "`NAME` to record (default: your login)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		signature.By = cmp.Or(signature.By, process.Login())
		if needsReason && strings.TrimSpace(signature.Reason) == "" {
			return errors.New("say why, with --reason")
		}
		return nil
	}
}

// registerMonth lets a month be given as the argument, or with --month.
func registerMonth(cmd *cobra.Command, month *string, moreHelp string) {
	cmd.Flags().StringVar(month, "month", "", "`YYYY-MM` or last"+moreHelp)
	command.Complete(cmd, "month", "last")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if len(args) > 1 || *month != "" {
			return errors.New("give one month")
		}
		*month = args[0]
		return nil
	}
}

// registerWindow adds the flags that choose a span of time. byDefault says what it is without them.
func registerWindow(cmd *cobra.Command, window *ledger.Request, byDefault string) {
	flags := cmd.Flags()
	flags.StringVar(&window.Month, "month", "", "`YYYY-MM`, this or last (default: "+byDefault+")")
	flags.StringVar(&window.From, "from", "", "`TIME` at which the window starts")
	flags.StringVar(&window.To, "to", "", "first `TIME` after the window")
	flags.StringVar(&window.Since, "since", "", "only the last `DURATION`, such as 15m or 2d")
	command.Complete(cmd, "month", "last", "this")
}

func windowQuery(window ledger.Request) url.Values {
	return url.Values{"month": {window.Month}, "from": {window.From}, "to": {window.To}, "since": {window.Since}}
}

// firstOr returns the first argument, or a fallback if there is none.
func firstOr(args []string, fallback string) string {
	if len(args) == 0 {
		return fallback
	}
	return args[0]
}
