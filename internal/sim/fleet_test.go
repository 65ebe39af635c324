package sim

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

var start = fleet.StartOfDay(2026, 11, 1, time.UTC)

func TestTheDemoHasTroubleToShowAtAnyTime(t *testing.T) {
	for i := range fleet.Millis(30) {
		now := start.Add(i * (23*fleet.Hour + 13*fleet.Minute + 7))
		demo := NewDemo(now)
		attempts := demo.attemptsIn(fleet.Span{From: now, To: now + 1})
		for _, want := range []trouble{straggler, hang, idle, hardwareFault} {
			isGoingOn := func(a *attempt) bool { return a.trouble == want && a.onset < now && a.start < now }
			if !slices.ContainsFunc(attempts, isGoingOn) {
				t.Errorf("at %s it lacks trouble %d", now.Format(time.UTC), want)
			}
		}
	}
}

func TestTrafficDoesNotDependOnHowTimeIsCut(t *testing.T) {
	day := fleet.Span{From: start, To: start.Add(fleet.Day)}
	lines := func(step fleet.Millis) (all []string) {
		f := NewFleet(Config{Seed: 3, Nodes: [3]int{2, 1, 1}, Open: day, Trouble: 0.6})
		for from := day.From; from < day.To; from = from.Add(step) {
			traffic := f.Traffic(fleet.Span{From: from, To: from.Add(step)}, 5*fleet.Minute)
			text := slices.Concat(slices.Concat(traffic.Samples, traffic.Steps, [][]byte{traffic.Logs})...)
			for _, event := range traffic.Events[:len(traffic.Events)-1] {
				text = append(append(text, EventsBody([]fleet.Event{event})...), '\n')
			}
			for line := range bytes.Lines(text) {
				if !bytes.Contains(line, []byte(`"beat"`)) {
					all = append(all, string(line))
				}
			}
		}
		return slices.Sorted(slices.Values(all))
	}
	whole := lines(fleet.Day)
	cut := lines(12 * fleet.Minute)
	if len(whole) < 1000 || !slices.Equal(whole, cut) {
		t.Errorf("%d lines at once differ from %d in pieces", len(whole), len(cut))
	}
}
