package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/words"
)

// Alerts writes some of count alerts, and a last line that ends with note.
func Alerts(w io.Writer, alerts []alert.Alert, count int, zone *time.Location, note string) error {
	const layout = "2006-01-02 15:04"
	out := bufio.NewWriter(w)
	for _, a := range alerts {
		head := fmt.Sprintf("%s  %s (%s)", a.State, a.Rule, a.Severity)
		if a.Account != nil {
			head += " for " + *a.Account
		}
		if head += ", since " + a.Since.In(zone).Format(layout); a.FiredAt != nil && a.FiredAt.Sub(a.Since) >= time.Minute {
			head += ", fired " + a.FiredAt.In(zone).Format(layout)
		}
		if a.ResolvedAt != nil {
			head += ", until " + a.ResolvedAt.In(zone).Format(layout)
		}
		fmt.Fprintf(out, "%s  %s\n  %s\n", words.Printable(head), a.ID, words.Printable(a.Summary))
		if a.State == alert.Silenced {
			fmt.Fprintf(out, "  Silenced by %s: %s\n", words.Printable(a.Silence.By), words.Printable(a.Silence.Reason))
		}
	}
	if len(alerts) < count {
		fmt.Fprintf(out, "%d of ", len(alerts))
	}
	fmt.Fprintf(out, "%s%s\n", words.Count(count, "alert"), note)
	return out.Flush()
}

// Silences writes a line for each.
func Silences(w io.Writer, silences []alert.Silence, zone *time.Location) error {
	out := bufio.NewWriter(w)
	for _, s := range silences {
		subject := cmp.Or(s.Rule, "every rule")
		if s.Alert != "" {
			subject = "alert " + s.Alert
		}
		for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
			subject += fmt.Sprintf(", %s=%s", name, s.Labels[name])
		}
		until := "it resolves"
		if s.Until != nil {
			until = s.Until.In(zone).Format("2006-01-02 15:04")
		}
		fmt.Fprintln(out, words.Printable(fmt.Sprintf("Silence %s: %s, until %s, by %s: %s", s.ID, subject, until, s.By, s.Reason)))
	}
	return out.Flush()
}
