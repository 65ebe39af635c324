package export

import (
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/gputally/gputally/internal/alert"
	"github.com/gputally/gputally/internal/words"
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
		fmt.Fprintf(out, "%s\n  %s\n", words.Printable(head), words.Printable(a.Summary))
	}
	if len(alerts) < count {
		fmt.Fprintf(out, "%d of ", len(alerts))
	}
	fmt.Fprintf(out, "%s%s\n", words.Count(count, "alert"), note)
	return out.Flush()
}
