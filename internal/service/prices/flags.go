package prices

import (
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Flags give a price book on the command line: a file, or one rate for everything.
type Flags struct {
	File     string
	Rate     string
	Currency string
}

// Text returns the YAML of the book that the flags give, or nil if they give none.
func (f Flags) Text() ([]byte, error) {
	switch {
	case f.Rate != "":
		text, err := pricing.FlatBook(f.Rate, f.Currency)
		return text, errs.Wrap(errs.Malformed, err)
	case f.Currency != "":
		return nil, errs.New(errs.Malformed, "--currency goes with --rate; a price book names its own")
	case f.File != "":
		return strictyaml.ReadFile(f.File)
	}
	return nil, nil
}

// Load returns the book and its text, or nils if the flags give none.
func (f Flags) Load(zone *time.Location) (*pricing.Book, []byte, error) {
	text, err := f.Text()
	if err != nil || f == (Flags{}) {
		return nil, nil, err
	}
	book, err := pricing.Parse(f.File, text, zone)
	return book, text, err
}
