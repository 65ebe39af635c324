package detect

import (
	"regexp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/jsonlines"
	"github.com/gputally/gputally/internal/text/words"
)

var (
	// priceBookKey matches a top-level key of a price book, in YAML or JSON.
	priceBookKey = regexp.MustCompile(`(?im)^(\{\s*| {0,4})"?(prices|rates?|currency|slurm_mig)"?\s*:(\s|\[|")`)
	// priceKey matches a key about prices at any depth, since "currency" alone does not make a price book.
	priceKey = regexp.MustCompile(`(?i)\b(prices|rates?|cost|slurm_mig)"?\s*:`)
)

// priceBook matches a small file with the keys of a price book. Such keys can also be in a pod's annotations or a
// sample's fields, so it must have none of the keys of those formats.
func priceBook(f *file) reader {
	hasOwnKeys := f.text.Whole && priceBookKey.Match(f.top) && priceKey.Match(f.top)
	if !hasOwnKeys || yamlListKey.Match(f.top) || jsonlines.Is(f.top) {
		return nil
	}
	return func(out *source.Result) error {
		out.Kind = KindPriceBook
		book, err := pricing.Parse(out.File, f.text.Head, f.options.Zone)
		if err != nil {
			return err
		}
		out.PriceBook = slices.Clone(f.text.Head)
		out.Report.Records = book.EntryCount()
		out.Layout = append(out.Layout, words.Count(book.EntryCount(), "price")+" in "+book.Currency.Code)
		return nil
	}
}
