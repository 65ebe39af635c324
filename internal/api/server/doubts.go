package server

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// doubtsAbout returns all that could change the money of a bill, and so is a reason not to close it yet.
func doubtsAbout(p *billing.Period, bill billing.Bill, books billing.Books, now *snapshot, notes []store.Note) []string {
	doubts := append([]string{}, bill.Statement.Doubts...)
	for _, feed := range now.fleet.Feeds {
		if feed.Seen < p.To {
			doubts = append(doubts, fmt.Sprintf("The cluster %q has not been heard from since before the month ended.", feed.Cluster))
		}
		for _, warning := range feed.Warnings {
			if source.IsDoubt(warning) {
				doubts = append(doubts, fmt.Sprintf("The cluster %q: %s", feed.Cluster, warning))
			}
		}
	}

	active := now.activeImports()
	notes = slices.DeleteFunc(slices.Clone(notes), func(note store.Note) bool { return isMadeGood(note, active) })
	for _, warning := range notesOn(p.Span(), notes) {
		if source.IsDoubt(warning) {
			doubts = append(doubts, warning)
		}
	}

	unpriced := bill.UnpricedCorrections()
	for _, month := range slices.Sorted(maps.Keys(unpriced)) {
		doubts = append(doubts, fmt.Sprintf("%s GPU-seconds that came late for %s are unpriced; give that month a price for them with `gputally adjust --corrects`.",
			words.Group(unpriced[month]), month))
	}
	if earliest := firstEnd(now.fleet); books.Last() == nil && earliest <= p.From {
		month := earliest.Add(-1).In(p.Location()).Format(billing.MonthLayout)
		doubts = append(doubts, fmt.Sprintf("There are jobs of %s, and no month before the first that is closed can ever be invoiced; close %[1]s first.", month))
	}
	return doubts
}

// isMadeGood reports whether a file has been followed by a flawless one of the same time.
func isMadeGood(note store.Note, imports []importedFile) bool {
	at := slices.IndexFunc(imports, func(file importedFile) bool {
		return file.File == note.File && file.Noted != nil && *file.Noted == note.Covers
	})
	if at < 0 || imports[at].Mentions == nil {
		return false
	}
	flawed := imports[at]
	return slices.ContainsFunc(imports[at+1:], func(later importedFile) bool {
		return later.Kind == flawed.Kind && later.Unreadable == 0 && later.Mentions != nil &&
			later.Mentions.From <= flawed.Mentions.From && later.Mentions.To >= flawed.Mentions.To
	})
}

// firstEnd is when the first attempt that held a GPU was over, or Forever.
func firstEnd(f *fleet.Fleet) fleet.Time {
	first := fleet.Forever
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			if a.Status != fleet.Open && a.Start.Known() && len(a.Devices) > 0 && !a.Held().Empty() {
				first = min(first, a.Held().To)
			}
		}
	}
	return first
}
