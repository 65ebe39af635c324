// Package recording writes the ledger to the tf_* sample tables once a minute, for dashboards that were
// made for TensorFusion. The rows are worked out by the pure package recorder.
//
// Each pass is noted in the books before it writes. After a crash the same rows are written again, so
// no row is left in the tables that the next pass does not know of.
package recording

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/recorder"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/prices"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

// Options configure a Service.
type Options struct {
	Store store.States
	// Progress is what ReadProgress returned. The records must have been opened with its Checkpoints.
	Progress Progress
	Records  *records.Service
	Prices   *prices.Service
	Intake   *ingest.Intake
	Hardware recorder.Hardware
	Clock    clock.Clock
	Log      *slog.Logger
}

// Service is not safe for concurrent use.
type Service struct {
	options  Options
	progress Progress
}

// Progress says how far the rows have been written. Its JSON is stored.
type Progress struct {
	// Done is the last pass that was written whole. Begun, if there is one, follows it.
	Done  *Pass `json:"done"`
	Begun *Pass `json:"begun,omitempty"`
}

// Pass has all that is needed to work its rows out again. Its JSON is stored.
type Pass struct {
	recorder.Cursor
	Position int64  `json:"position"`
	Prices   []byte `json:"prices"`

	view *recorder.View
}

var storedProgress = store.Single[Progress]{Kind: store.KindRecorder}

// ReadProgress returns the zero Progress if nothing was ever recorded.
func ReadProgress(ctx context.Context, from store.StateReader) (Progress, error) {
	progress, _, err := storedProgress.Get(ctx, from)
	return progress, err
}

func (p Progress) passes() []*Pass {
	return slices.DeleteFunc([]*Pass{p.Done, p.Begun}, func(pass *Pass) bool { return pass == nil })
}

// Checkpoints returns the positions in the log at which the passes saw the fleet, in order.
func (p Progress) Checkpoints() []int64 {
	var positions []int64
	for _, pass := range p.passes() {
		positions = append(positions, pass.Position)
	}
	return positions
}

// New returns a Service.
func New(options Options) *Service { return &Service{options: options, progress: options.Progress} }

// Run records each minute shortly after it is over, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	for follow.Sleep(ctx, untilNextPass(s.options.Clock.Wall())) {
		if err := s.Record(ctx); err != nil && ctx.Err() == nil {
			s.options.Log.Error("the tf_* rows were not written; they are made up for in a minute", "error", err)
		}
	}
}

func untilNextPass(now time.Time) time.Duration {
	// The delay lets a minute's last events arrive, so that few rows have to be written twice.
	const delay = 3 * time.Second
	return now.Add(-delay).Truncate(time.Minute).Add(time.Minute + delay).Sub(now)
}

// Record writes the rows up to the last whole minute.
func (s *Service) Record(ctx context.Context) error {
	latest, err := s.options.Records.Latest(ctx)
	if err != nil {
		return err
	}
	if err := s.restoreViews(); err != nil {
		return err
	}
	if s.progress.Begun != nil {
		if err := s.finishPass(ctx); err != nil {
			return err
		}
	}

	pass := &Pass{Position: latest.Position}
	if s.progress.Done != nil {
		pass.Cursor = s.progress.Done.Cursor
	}
	pass.Cursor = pass.Next(latest.Fleet, s.options.Clock.Now())
	pass.Prices, err = s.options.Prices.Text(ctx)
	if err != nil {
		return err
	}
	if err := s.makeView(pass, latest.Fleet); err != nil {
		return err
	}
	s.progress.Begun = pass
	return s.finishPass(ctx)
}

// restoreViews gives the passes from before a restart the fleets that they saw.
func (s *Service) restoreViews() error {
	for _, pass := range s.progress.passes() {
		if pass.view != nil {
			continue
		}
		if err := s.makeView(pass, s.options.Records.Checkpoint(pass.Position)); err != nil {
			return err
		}
	}
	s.options.Records.ReleaseCheckpoints()
	return nil
}

func (s *Service) makeView(pass *Pass, settled *fleet.Fleet) error {
	book, err := prices.ParseStored(pass.Prices, s.options.Clock.Zone)
	if err != nil {
		return err
	}
	pass.view = recorder.NewView(settled, book, s.options.Hardware, pass.From)
	return nil
}

// finishPass notes the pass that has begun, writes its rows, and notes that it is done.
func (s *Service) finishPass(ctx context.Context) error {
	if err := storedProgress.Set(ctx, s.options.Store, s.progress); err != nil {
		return err
	}
	write := s.options.Intake.Begin(ctx, ingest.Recorder)
	defer write.Close()

	pass := s.progress.Begun
	previous := cmp.Or(s.progress.Done, new(Pass))
	span := fleet.Span{From: pass.From, To: pass.Until}
	if err := pass.view.Rows(previous.view, previous.Until, span, write.Add); err != nil {
		return err
	}
	if err := write.Flush(); err != nil {
		return err
	}
	if write.Rejected > 0 {
		s.options.Log.Warn("some tf_* rows were refused", "error", write.Summary())
	}
	s.progress = Progress{Done: pass}
	return storedProgress.Set(ctx, s.options.Store, s.progress)
}
