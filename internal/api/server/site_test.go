package server_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/model/fleet"
)

// site is a server whose clock the test sets, and which it can restart.
type site struct {
	*apptest.Running
	t       *testing.T
	dir     string
	options app.Options
	clock   atomic.Int64
}

// at parses a time in UTC, such as "2026-01-10 10:00".
func at(text string) fleet.Time {
	t, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		panic(err)
	}
	return fleet.At(t)
}

func rfc(t fleet.Time) string { return t.Format(time.UTC) }

func newSite(t *testing.T, now fleet.Time, options app.Options) *site {
	s := &site{t: t, dir: t.TempDir(), options: options}
	s.setClock(now)
	s.options.NoRecorder = true
	s.options.NoAlertTimer = true
	s.options.Now = func() time.Time { return s.now().In(time.UTC) }
	s.Running = apptest.Open(t, s.dir, s.options)
	return s
}

func (s *site) now() fleet.Time         { return fleet.Time(s.clock.Load()) }
func (s *site) setClock(now fleet.Time) { s.clock.Store(int64(now)) }

func (s *site) restart() {
	s.Stop()
	s.Running = apptest.Open(s.t, s.dir, s.options)
}

// editBooks stops the server, runs SQL on its books, and starts it again. It opens the file through the server's
// own VFS, which keeps the checksums of the pages right.
func (s *site) editBooks(statement string) {
	s.Stop()
	db, err := sql.Open("sqlite", "file:"+filepath.Join(s.dir, "books.db")+"?vfs=gputally-checked")
	must(s.t, err)
	_, err = db.ExecContext(s.t.Context(), statement)
	must(s.t, errors.Join(err, db.Close()))
	s.restart()
}

func (s *site) needSamples() {
	if s.Samples == nil {
		s.t.Skip("this build has no sample store")
	}
}

// send makes a request that must succeed, and returns the answer.
func (s *site) send(method, route, body string) string {
	s.t.Helper()
	status, answer := call(s.t, method+" "+s.URL+route, body)
	if status/100 != 2 {
		s.t.Fatalf("%s %s: %d %.600s", method, route, status, answer)
	}
	return answer
}

func (s *site) post(route, body string) string {
	s.t.Helper()
	return s.send("POST", route, body)
}

func (s *site) events(events ...string) {
	s.t.Helper()
	s.post("/api/v1/events", batch(events...))
}

func (s *site) prices(book string) {
	s.t.Helper()
	s.post("/api/v1/import?name=prices.yaml", book)
}

// refuses posts a body, and checks the status and part of the text of the refusal.
func (s *site) refuses(route, body string, status int, text string) {
	s.t.Helper()
	expect(s.t, "POST "+s.URL+route, body, status, text)
}

// get decodes the answer of a route, which is a format for args.
func get[T any](s *site, route string, args ...any) T {
	s.t.Helper()
	return decode[T](s.t, s.send("GET", fmt.Sprintf(route, args...), ""))
}

func decode[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

// sum adds decimal numbers exactly. It skips those that are nil.
func sum(decimals ...*string) *big.Rat {
	total := new(big.Rat)
	for _, text := range decimals {
		if text != nil {
			value, ok := new(big.Rat).SetString(*text)
			if !ok {
				panic(*text)
			}
			total.Add(total, value)
		}
	}
	return total
}

func parseTime(t *testing.T, text string) fleet.Time {
	parsed, err := time.Parse(time.RFC3339, text)
	must(t, err)
	return fleet.At(parsed)
}
