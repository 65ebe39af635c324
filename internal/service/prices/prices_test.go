package prices_test

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/prices"
	"github.com/gputally/gputally/internal/store/sqlite"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *prices.Service {
	t.Helper()
	books, err := sqlite.Open(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, books.Close()) })

	log := slog.New(slog.DiscardHandler)
	service, err := prices.Open(t.Context(), prices.Options{
		Store: books,
		Clock: clock.Clock{Zone: time.UTC, Wall: time.Now},
		Audit: &audit.Log{Books: books, Now: time.Now, Logger: log},
		Log:   log,
	})
	must(t, err)
	return service
}

func book(rate int) []byte { return fmt.Appendf(nil, "prices: [{rate: %d}]", rate) }

// wantVersions takes the versions latest first, each as its author and its text.
func wantVersions(t *testing.T, service *prices.Service, want ...string) {
	t.Helper()
	versions, err := service.Versions(t.Context())
	must(t, err)
	var got []string
	for _, version := range versions {
		got = append(got, version.Author.By+", "+string(version.Text))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the versions are %q, want %q", got, want)
	}
}

func TestTheConfigurationReplacesAnImportedBookOnlyWhenItChanges(t *testing.T) {
	service := open(t)
	must(t, service.Configure(t.Context(), book(1)))
	_, err := service.Import(t.Context(), prices.Change{Text: book(2), By: "ann"}, false)
	must(t, err)

	must(t, service.Configure(t.Context(), book(1)))
	wantVersions(t, service, "ann, prices: [{rate: 2}]", "the configuration, prices: [{rate: 1}]")

	must(t, service.Configure(t.Context(), book(3)))
	wantVersions(t, service,
		"the configuration, prices: [{rate: 3}]", "ann, prices: [{rate: 2}]", "the configuration, prices: [{rate: 1}]")
}

func TestTwoEditorsDoNotOverwriteEachOther(t *testing.T) {
	service := open(t)
	ann := prices.Change{Text: book(2), By: "ann"}
	must(t, service.Replace(t.Context(), 0, ann))

	err := service.Replace(t.Context(), 0, prices.Change{Text: book(3), By: "bob"})
	if !errs.Is(err, errs.Conflict) {
		t.Errorf("a change to an old version got %v, want a conflict", err)
	}
	// A client whose answer was lost sends the same change again.
	must(t, service.Replace(t.Context(), 0, ann))
	wantVersions(t, service, "ann, prices: [{rate: 2}]")
}

func TestOnlyTheFirstBookNeedsNoPreview(t *testing.T) {
	service := open(t)
	for i, want := range []bool{true, false} {
		isInForce, err := service.Import(t.Context(), prices.Change{Text: book(i + 1), By: "ann"}, true)
		if err != nil || isInForce != want {
			t.Errorf("book %d: in force is %t, with the error %v", i+1, isInForce, err)
		}
	}
	wantVersions(t, service, "ann, prices: [{rate: 1}]")
}
