// Package storetest has the test suites that every storage engine must pass: [Books] for store.Books and
// [Samples] for store.Samples. [History] and [ValuesReadBack] are slower checks of a sample store, and
// [SampleStore] is the helper that they all use, which other packages' tests can use too.
package storetest

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T any](t *testing.T, got, wanted T) {
	t.Helper()
	diff := cmp.Diff(wanted, got)
	if diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantError(t *testing.T, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Errorf("got the error %v, want %v", got, wanted)
	}
}
