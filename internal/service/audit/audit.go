// Package audit keeps who did what to an installation. Entries are never changed or removed.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/store"
)

// Entry is one action. Its JSON is public, and stored.
type Entry struct {
	Time    time.Time    `json:"time"`
	Who     string       `json:"who"`
	Proof   access.Proof `json:"proof" doc:"How they showed it: token, token file, sign-in, loopback or machine."`
	Address string       `json:"address,omitempty" doc:"Of the peer, which may be a proxy."`
	Action  string       `json:"action"`
	Request string       `json:"request,omitempty" doc:"Its parameters, and the start of its body."`
	Outcome *Outcome     `json:"outcome" doc:"Null if the server stopped before it was known."`
}

// Outcome is how an action ended.
type Outcome struct {
	OK   bool   `json:"ok"`
	Note string `json:"note,omitempty"`
}

// Log is safe for concurrent use.
type Log struct {
	Books store.Books
	Now   func() time.Time
	// Copy gets each entry too, even when the books do not take it.
	Copy *slog.Logger

	mutex sync.Mutex
	last  int64
}

const prefix, outcomeSuffix = "audit/", "/outcome"

// Begin files an action before it is done, so that a crash hides none. A failure does not stop
// it: on a full disk it may be the one that makes room.
func (l *Log) Begin(ctx context.Context, who access.Identity, address, action, request string) (end func(Outcome)) {
	e := Entry{Time: l.Now().UTC(), Who: who.Name, Proof: who.Proof, Address: address, Action: action, Request: request}
	name := l.file(ctx, e, func() string {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.last = max(l.last+1, e.Time.UnixNano())
		return fmt.Sprintf("%s%019d", prefix, l.last)
	})
	return func(o Outcome) {
		l.Copy.Info("audit", "who", e.Who, "proof", e.Proof, "address", address, "action", action, "request", request, "ok", o.OK, "note", o.Note)
		l.file(ctx, o, func() string { return name + outcomeSuffix })
	}
}

// Do is Begin around work that has no request.
func (l *Log) Do(ctx context.Context, who access.Identity, action, detail string, work func() error) error {
	end, outcome := l.Begin(ctx, who, "", action, detail), Outcome{OK: true}
	err := work()
	if err != nil {
		outcome = Outcome{Note: err.Error()}
	}
	end(outcome)
	return err
}

// file tries further names, since a clock that was set back may give one again.
func (l *Log) file(ctx context.Context, record any, nextName func() string) (name string) {
	body, _ := json.Marshal(record) // plain values
	for tried := "-"; name != tried; {
		tried, name = name, nextName()
		added, err := l.Books.File(context.WithoutCancel(ctx), name, body)
		if err != nil {
			l.Copy.Error("the audit log lacks an entry", "entry", string(body), "error", err)
		}
		if added || err != nil {
			break
		}
	}
	return name
}

// Entries returns those from a time on, oldest first.
func (l *Log) Entries(ctx context.Context, since time.Time) ([]Entry, error) {
	entries, latest := []Entry{}, ""
	err := l.Books.Filed(ctx, prefix, func(name string, body []byte) error {
		if name == latest+outcomeSuffix {
			return json.Unmarshal(body, &entries[len(entries)-1].Outcome)
		} else if strings.HasSuffix(name, outcomeSuffix) {
			return nil
		}
		var e Entry
		err := json.Unmarshal(body, &e)
		if !e.Time.Before(since) {
			entries, latest = append(entries, e), name
		}
		return err
	})
	return entries, err
}
