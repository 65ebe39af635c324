// Package audit records who did what to an installation.
//
// An action is stored as two permanent records: the entry, before the action is done, and its
// outcome, afterwards. Neither is ever changed or removed.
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
	Proof   access.Proof `json:"proof" doc:"How the caller was identified: token, token file, sign-in, loopback or machine."`
	Address string       `json:"address,omitempty" doc:"The address of the peer, which may be a proxy."`
	Action  string       `json:"action"`
	Request string       `json:"request,omitempty" doc:"The request's parameters, and the start of its body."`
	Outcome *Outcome     `json:"outcome" doc:"Null if the server stopped before the outcome was known."`
}

// Outcome is how an action ended.
type Outcome struct {
	OK   bool   `json:"ok"`
	Note string `json:"note,omitempty"`
}

// Log is the audit log. It is safe for concurrent use.
type Log struct {
	Books store.Archive
	Now   func() time.Time
	// Logger also gets each entry, even when the books fail to store it.
	Logger *slog.Logger

	mutex   sync.Mutex
	lastKey int64
}

// Entries and outcomes are stored under one kind. An entry's key is its time in nanoseconds, and
// its outcome's key is the same with outcomeSuffix, so each outcome sorts directly after its entry.
var (
	storedEntries  = store.Permanent[Entry]{Kind: store.KindAuditEntries}
	storedOutcomes = store.Permanent[Outcome]{Kind: store.KindAuditEntries}
	storedBodies   = store.Permanent[[]byte]{Kind: store.KindAuditEntries}
)

const outcomeSuffix = "/outcome"

// Begin records an action before it is done, so that a crash cannot hide it. The caller passes the
// outcome to end.
//
// A failure to record does not stop the action: on a full disk, it may be the one that makes room.
func (l *Log) Begin(ctx context.Context, who access.Identity, address, action, request string) (end func(Outcome)) {
	ctx = context.WithoutCancel(ctx)
	entry := Entry{
		Time:    l.Now().UTC(),
		Who:     who.Name,
		Proof:   who.Proof,
		Address: address,
		Action:  action,
		Request: request,
	}
	key := l.addEntry(ctx, entry)

	return func(outcome Outcome) {
		l.Logger.Info("audit", "who", entry.Who, "proof", entry.Proof, "address", address,
			"action", action, "request", request, "ok", outcome.OK, "note", outcome.Note)
		if _, err := storedOutcomes.Add(ctx, l.Books, key+outcomeSuffix, outcome); err != nil {
			l.reportLost(outcome, err)
		}
	}
}

// Do runs and records work that does not come from an HTTP request.
func (l *Log) Do(ctx context.Context, who access.Identity, action, detail string, work func() error) error {
	end := l.Begin(ctx, who, "", action, detail)
	if err := work(); err != nil {
		end(Outcome{Note: err.Error()})
		return err
	}
	end(Outcome{OK: true})
	return nil
}

// addEntry stores an entry and returns its key. If a key is taken, which can happen after the
// clock was set back, it tries the next one.
func (l *Log) addEntry(ctx context.Context, entry Entry) string {
	for {
		key := l.nextKey(entry.Time)
		added, err := storedEntries.Add(ctx, l.Books, key, entry)
		if err != nil {
			l.reportLost(entry, err)
			return key
		}
		if added {
			return key
		}
	}
}

func (l *Log) nextKey(now time.Time) string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.lastKey = max(l.lastKey+1, now.UnixNano())
	return fmt.Sprintf("%019d", l.lastKey)
}

func (l *Log) reportLost(record any, err error) {
	body, _ := json.Marshal(record) // Plain values cannot fail.
	l.Logger.Error("the audit log lacks an entry", "entry", string(body), "error", err)
}

// Entries returns the entries made at or after since, oldest first.
func (l *Log) Entries(ctx context.Context, since time.Time) ([]Entry, error) {
	entries := []Entry{}
	lastKey := ""
	err := storedBodies.Each(ctx, l.Books, "", func(key string, body []byte) error {
		if entryKey, isOutcome := strings.CutSuffix(key, outcomeSuffix); isOutcome {
			if len(entries) == 0 || entryKey != lastKey {
				return nil // Its entry is too old, or was never stored.
			}
			return json.Unmarshal(body, &entries[len(entries)-1].Outcome)
		}

		var entry Entry
		if err := json.Unmarshal(body, &entry); err != nil {
			return err
		}
		if !entry.Time.Before(since) {
			entries = append(entries, entry)
			lastKey = key
		}
		return nil
	})
	return entries, err
}
