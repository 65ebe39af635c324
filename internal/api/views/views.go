// Package views reduces records and samples to what fits on a screen of the dashboard, so that no
// answer grows with the size of the fleet or the length of a run.
//
// MapFleet, ListSources, ListProbes and Search work on what the server has in memory. The methods
// of Samples query the sample store: History and Processes for a node, and MapSteps for a run.
package views

import "cmp"

// Page chooses a part of a list.
type Page struct{ Offset, Limit int }

// pageOf returns a copy of a part of a list. It is never nil, so its JSON is never null.
func pageOf[T any](list []T, page Page) []T {
	list = list[min(page.Offset, len(list)):]
	return append([]T{}, list[:min(page.Limit, len(list))]...)
}

// compareNumbered puts shorter names first, so that gpu9 comes before gpu10.
func compareNumbered(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
