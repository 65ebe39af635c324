package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/strictyaml"
	"github.com/gputally/gputally/internal/text/words"
)

// priceFlags give a price book, or one rate for everything.
type priceFlags struct{ file, rate, currency string }

func (f *priceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.file, "prices", "", "price book: a YAML `FILE`")
	flags.StringVar(&f.rate, "rate", "", "one `PRICE` for every GPU-hour")
	flags.StringVar(&f.currency, "currency", "", "`CODE` of the currency of --rate (default USD)")
	cmd.MarkFlagsMutuallyExclusive("prices", "rate")
}

// load returns the book and its text, or nils if no flag gives one.
func (f *priceFlags) load(zone *time.Location) (*pricing.Book, []byte, error) {
	return f.loadWith(pricing.Parse, zone)
}

func (f *priceFlags) loadWith(parse func(string, []byte, *time.Location) (*pricing.Book, error), zone *time.Location) (book *pricing.Book, text []byte, err error) {
	switch {
	case f.rate != "":
		text, err = pricing.FlatBook(f.rate, f.currency)
		err = usage(err)
	case f.currency != "":
		err = usage(errors.New("--currency goes with --rate; a price book names its own"))
	case f.file != "":
		text, err = strictyaml.ReadFile(f.file)
	default:
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	book, err = parse(f.file, text, zone)
	return book, text, err
}

func newPrices() *cobra.Command {
	var a asking
	var version int
	cmd := &cobra.Command{
		Use:   "prices",
		Short: "Print the server's price book, or list its versions",
		Example: `  gputally prices > prices.yaml     # edit it, and import it again
  gputally prices versions
  gputally prices --version 3`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			client, err := a.server.client()
			var list server.PriceVersions
			if err == nil {
				err = client.call(cmd.Context(), "/api/v1/prices/versions", nil, nil, &list)
			}
			if err != nil {
				return err
			}
			at := slices.IndexFunc(list.Versions, func(v server.PriceVersion) bool { return v.Version == version || version == 0 })
			if at < 0 {
				return fmt.Errorf("there is no such price book; the server has %s", words.Count(list.Count, "version"))
			}
			return a.print(cmd, list.Versions[at], func() error {
				_, err := io.WriteString(cmd.OutOrStdout(), list.Versions[at].Text)
				return err
			})
		}),
	}
	cmd.Flags().IntVar(&version, "version", 0, "the `NUMBER` of an earlier one")
	a.register(cmd)
	cmd.AddCommand(newPriceVersions())
	return cmd
}

func newPriceVersions() *cobra.Command {
	var a asking
	cmd := &cobra.Command{
		Use: "versions", Short: "List the price books that have been in force, and who set each", Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.PriceVersions
			return a.ask(cmd, "/api/v1/prices/versions", nil, nil, &list, func() error {
				var rows [][]string
				for _, v := range list.Versions {
					unknown := new("unknown")
					rows = append(rows, []string{strconv.Itoa(v.Version), *cmp.Or(v.At, unknown), *cmp.Or(v.By, unknown), v.From})
				}
				return export.Grid(cmd.OutOrStdout(), []string{">version", "set", "by", "file"}, rows, words.Count(list.Count, "version"))
			})
		}),
	}
	a.register(cmd)
	return cmd
}
