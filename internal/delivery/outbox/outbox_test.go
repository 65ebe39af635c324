package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/testkit/damagetest"
)

var errAway = errors.New("the server is away")

func TestADamagedOutboxGivesItsEventsOrAnError(t *testing.T) {
	dir := t.TempDir()
	away := func(context.Context, []fleet.Event) error { return errAway }
	with := func(work func(*Outbox) error) error {
		o, err := Start(t.Context(), dir, away, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		return errors.Join(work(o), o.Close())
	}
	var events []fleet.Event
	for i := range 300 {
		events = append(events, fleet.Event{Kind: fleet.KindJob, ID: fmt.Sprint(i)})
	}
	if err := with(func(o *Outbox) error { return o.Save(t.Context(), []byte("state"), events) }); err != nil {
		t.Fatal(err)
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		how, mend := damagetest.Damage(t, random, filepath.Join(dir, "events.db"))
		var sent []fleet.Event
		var state []byte
		err := with(func(o *Outbox) (err error) {
			_, errSend := o.sendBatch(t.Context(), func(_ context.Context, batch []fleet.Event) error {
				sent = batch
				return errAway
			})
			if errSend != nil && !errors.Is(errSend, errAway) {
				return errSend
			}
			state, err = o.Load(t.Context())
			return err
		})
		// A file that is cut to nothing is a new outbox, and the follower goes on from what the server has.
		if err == nil && how != "cut at 0" && (string(state) != "state" || fmt.Sprint(sent) != fmt.Sprint(events)) {
			t.Fatalf("with %s it has the state %q and %d events", how, state, len(sent))
		}
		mend()
	}
}
