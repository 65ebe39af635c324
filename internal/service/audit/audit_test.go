package audit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
)

type memoryArchive struct {
	files   map[string][]byte
	failure error
}

func (a *memoryArchive) File(ctx context.Context, name string, body []byte) (bool, error) {
	if err := errors.Join(a.failure, ctx.Err()); err != nil || a.files[name] != nil {
		return false, err
	}
	a.files[name] = body
	return true, nil
}

func (a *memoryArchive) Filed(_ context.Context, _ string, visit func(string, []byte) error) error {
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		if err := visit(name, a.files[name]); err != nil {
			return err
		}
	}
	return nil
}

var (
	ann  = access.Local("ann", access.ByMachine)
	noon = time.Date(2026, 11, 3, 12, 0, 0, 0, time.UTC)
)

func newArchive() *memoryArchive { return &memoryArchive{files: map[string][]byte{}} }

func logAt(archive *memoryArchive, now time.Time) *audit.Log {
	return &audit.Log{Books: archive, Now: func() time.Time { return now }, Logger: slog.New(slog.DiscardHandler)}
}

func wantEntries(t *testing.T, log *audit.Log, since time.Time, want ...string) {
	t.Helper()
	entries, err := log.Entries(t.Context(), since)
	var got []string
	for _, entry := range entries {
		got = append(got, fmt.Sprint(entry.Action, " ", entry.Outcome))
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%q (%v), want %q", got, err, want)
	}
}

func TestTheStoredFormat(t *testing.T) {
	archive := newArchive()
	end := logAt(archive, time.Unix(1, 0)).Begin(t.Context(), ann, "", "close", "month=last")
	end(audit.Outcome{OK: true})
	want := map[string]string{
		"audit/0000000001000000000": `{"time":"1970-01-01T00:00:01Z","who":"ann","proof":"machine",` +
			`"action":"close","request":"month=last","outcome":null}`,
		"audit/0000000001000000000/outcome": `{"ok":true}`,
	}
	if !maps.EqualFunc(archive.files, want, func(got []byte, want string) bool { return string(got) == want }) {
		t.Errorf("%s, want %s", archive.files, want)
	}
}

func TestEachOutcomeGoesWithItsOwnAction(t *testing.T) {
	archive := newArchive()
	endOld := logAt(archive, noon.Add(-time.Hour)).Begin(t.Context(), ann, "", "old", "")
	log := logAt(archive, noon)
	ctx, cancel := context.WithCancel(t.Context())
	endSlow := log.Begin(ctx, ann, "", "slow", "")
	log.Begin(t.Context(), ann, "", "crashed", "")
	refused := errors.New("refused")
	if err := log.Do(t.Context(), ann, "failed", "", func() error { return refused }); !errors.Is(err, refused) {
		t.Error(err)
	}
	cancel() // A client that has gone cannot hide the outcome.
	endSlow(audit.Outcome{OK: true, Note: "done"})
	endOld(audit.Outcome{OK: true})

	wantEntries(t, log, noon, "slow &{true done}", "crashed <nil>", "failed &{false refused}")
	wantEntries(t, log, noon.Add(time.Second))
}

func TestNoEntryIsLostWhenTheClockWasSetBack(t *testing.T) {
	archive := newArchive()
	logAt(archive, noon).Begin(t.Context(), ann, "", "before", "")
	restarted := logAt(archive, noon)
	restarted.Begin(t.Context(), ann, "", "after", "")(audit.Outcome{OK: true})
	wantEntries(t, restarted, noon, "before <nil>", "after &{true }")
}

func TestAFullDiskStopsNoAction(t *testing.T) {
	archive := newArchive()
	var copied strings.Builder
	log := logAt(archive, noon)
	log.Logger = slog.New(slog.NewTextHandler(&copied, nil))
	log.Begin(t.Context(), ann, "", "earlier", "")

	archive.failure = errors.New("full")
	err := log.Do(t.Context(), ann, "make room", "", func() error {
		archive.failure = nil
		return nil
	})
	if err != nil || !strings.Contains(copied.String(), "lacks an entry") {
		t.Errorf("%v, with the log %s", err, copied.String())
	}
	wantEntries(t, log, noon, "earlier <nil>") // It does not get the outcome of the lost entry.
}
