package bus_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/gputally/gputally/internal/service/updates/bus"
)

func TestSlowReaderIsToldExactlyWhatItMissed(t *testing.T) {
	var b bus.Bus
	slow, errSlow := b.Subscribe("even")
	fast, errFast := b.Subscribe()
	if err := errors.Join(errSlow, errFast); err != nil {
		t.Fatal(err)
	}
	next := func(r *bus.Reader, want string) {
		t.Helper()
		if got, err := r.Next(t.Context()); string(got) != want {
			t.Fatalf("%s, %v; want %s", got, err, want)
		}
	}
	for i := range bus.Depth + 100 {
		b.Publish(fmt.Append(nil, i), []string{"even", "odd"}[i%2])
		next(fast, fmt.Sprint(i))
	}
	next(slow, `{"kind":"lagged","skipped":50}`)
	for i := 100; i < bus.Depth+100; i += 2 {
		next(slow, fmt.Sprint(i))
	}
	fast.Close()
	if b.Wanted("odd") || !b.Wanted("odd", "even") {
		t.Error("a closed reader still counts")
	}
	go b.Close()
	if _, err := slow.Next(t.Context()); !errors.Is(err, bus.ErrClosed) {
		t.Error(err)
	}
}
