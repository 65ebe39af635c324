package export

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/text/words"
)

// Tokens writes them for a terminal.
func Tokens(w io.Writer, tokens []access.Token, now time.Time) error {
	var rows [][]string
	for _, t := range tokens {
		state := "valid"
		if t.Revoked != nil {
			state = "revoked " + t.Revoked.Format(time.DateOnly)
		} else if t.Expires != nil {
			state = map[bool]string{true: "valid until ", false: "expired "}[now.Before(*t.Expires)] + t.Expires.Format(time.DateOnly)
		}
		rows = append(rows, []string{t.Name, string(t.Role), cmp.Or(strings.Join(t.Accounts, ","), t.Cluster, t.Nodes, "all"), t.Created.Format(time.DateOnly), t.CreatedBy, state})
	}
	return Grid(w, []string{"name", "role", "for", "created", "by", "state"}, rows, words.Count(len(rows), "token")+", beside those in files")
}

// Audit writes a page of entries for a terminal.
func Audit(w io.Writer, entries []audit.Entry, count int) error {
	var rows [][]string
	for _, e := range entries {
		outcome := "unknown"
		if o := e.Outcome; o != nil {
			outcome = strings.TrimSuffix(map[bool]string{true: "ok: ", false: "failed: "}[o.OK]+o.Note, ": ")
		}
		rows = append(rows, []string{e.Time.Format(time.DateTime), e.Who + " (" + string(e.Proof) + ")", e.Action, outcome, e.Request})
	}
	return Grid(w, []string{"time UTC", "who", "action", "outcome", "request"}, rows, fmt.Sprint(len(rows), " of ", words.Count(count, "action")))
}
