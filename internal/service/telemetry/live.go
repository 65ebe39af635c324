package telemetry

import (
	"context"
	"errors"
	"maps"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

const (
	// recentReadings are replayed at a start, so that the board is not empty until agents call again.
	recentReadings = 3 * fleet.Minute
	// maxIdleLookBack is how far back the start of a GPU's idle time is looked up after a restart.
	maxIdleLookBack = 30 * fleet.Day
)

// Fields names some fields of each of some tables.
type Fields = map[string][]string

// AgentHealthFields are those in which agents report on themselves.
var AgentHealthFields = Fields{device.AgentTable: {"clock_skew_seconds", "dropped_rows", "trouble"}}

// Live returns the latest readings of all GPUs and agents, or nil if there is no sample store.
func (s *Service) Live() *activity.Live {
	if !s.HasSamples() {
		return nil
	}
	return s.options.Reducer.Live
}

// RestoreLive fills Live from the stored samples after a start. An agent that fell silent before a
// restart is then still silent after it.
func (s *Service) RestoreLive(ctx context.Context) error {
	if !s.HasSamples() {
		return nil
	}
	live := s.Live()
	now := s.options.Clock.Now()
	fields := activity.LiveFields()
	maps.Copy(fields, AgentHealthFields)
	errRecent := s.Replay(ctx, live, fields, fleet.Span{From: now.Add(-recentReadings), To: now})

	// Only the agents that have not been heard from lately need a longer look back.
	heard := live.AgentNodes()
	isSilent := func(tags []sample.Tag) bool { return !heard[sample.TagOf(tags, "node")] }
	errSilent := s.replay(ctx, live, AgentHealthFields, fleet.Span{From: now.Add(-fleet.Day), To: now}, isSilent)
	return errors.Join(errRecent, errSilent)
}

// Replay feeds the stored samples of a span, its end included, to into.
func (s *Service) Replay(ctx context.Context, into *activity.Live, fields Fields, span fleet.Span) error {
	return s.replay(ctx, into, fields, span, nil)
}

func (s *Service) replay(
	ctx context.Context, into *activity.Live, fields Fields, span fleet.Span, series func([]sample.Tag) bool,
) error {
	add := func(row *sample.Row) error {
		into.Add([]sample.Row{*row}, span.To)
		return nil
	}
	var failures []error
	for table, names := range fields {
		scan := store.Scan{
			Table:  table,
			Fields: names,
			From:   int64(span.From) * sample.Millisecond,
			To:     int64(span.To+1) * sample.Millisecond,
			Series: series,
		}
		failures = append(failures, s.options.Reducer.Scan(ctx, fleet.AllAccounts(), scan, add))
	}
	return errors.Join(failures...)
}

// LiveWithHistory is Live, completed with what happened before the server started: the GPUs that had
// fallen silent, and how long the quiet ones had been so.
func (s *Service) LiveWithHistory(ctx context.Context) (*activity.Live, error) {
	if err := s.addSilentGPUs(ctx); err != nil {
		return nil, err
	}
	live := s.Live()
	now := s.options.Clock.Now()
	for _, node := range live.NodesNeedingHistory() {
		query := store.ActivityQuery{Node: &node, Span: fleet.Span{From: now.Add(-maxIdleLookBack), To: now}}
		if err := s.EachNode(ctx, query, live.BackdateQuiet); err != nil {
			return nil, err
		}
	}
	return live, nil
}

func (s *Service) addSilentGPUs(ctx context.Context) error {
	if s.hasSilentGPUs.Load() {
		return nil
	}
	now := s.options.Clock.Now()
	lastDay := fleet.Span{From: now.Add(-fleet.Day), To: now}
	s.CatchUpForReport(ctx, lastDay)
	err := s.EachNode(ctx, store.ActivityQuery{Span: lastDay}, func(node string, devices activity.Devices) {
		s.Live().RestoreSilentGPUs(node, devices, now)
	})
	s.hasSilentGPUs.Store(err == nil)
	return err
}
