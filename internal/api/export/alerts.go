package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/text/words"
)

func formatMinute(t time.Time, zone *time.Location) string {
	return t.In(zone).Format("2006-01-02 15:04")
}

// Alerts writes one page of alerts for a terminal. The last line gives count, which is the number
// of alerts on all pages, and ends with note.
func Alerts(w io.Writer, alerts []alert.Alert, count int, zone *time.Location, note string) error {
	out := bufio.NewWriter(w)
	for _, a := range alerts {
		printLine(out, "%s  %s", alertHeading(&a, zone), a.ID)
		printLine(out, "  %s", a.Summary)
		if a.State == alert.Silenced {
			printLine(out, "  Silenced by %s: %s", a.Silence.By, a.Silence.Reason)
		}
	}
	if len(alerts) < count {
		fmt.Fprintf(out, "%d of ", len(alerts))
	}
	fmt.Fprintf(out, "%s%s\n", words.Count(count, "alert"), note)
	return out.Flush()
}

func alertHeading(a *alert.Alert, zone *time.Location) string {
	heading := fmt.Sprintf("%s  %s (%s)", a.State, a.Rule, a.Severity)
	if a.Account != nil {
		heading += " for " + *a.Account
	}
	heading += ", since " + formatMinute(a.Since, zone)
	if a.FiredAt != nil && a.FiredAt.Sub(a.Since) >= time.Minute {
		heading += ", fired " + formatMinute(*a.FiredAt, zone)
	}
	if a.ResolvedAt != nil {
		heading += ", until " + formatMinute(*a.ResolvedAt, zone)
	}
	return heading
}

// Silences writes a line for each silence, for a terminal.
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
			until = formatMinute(*s.Until, zone)
		}
		printLine(out, "Silence %s: %s, until %s, by %s: %s", s.ID, subject, until, s.By, s.Reason)
	}
	return out.Flush()
}
