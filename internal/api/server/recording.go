package server

import (
	"context"
	"encoding/json"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/recorder"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

const recorderState = "recorder"

// recording runs the recorder. A pass is noted in the books before it writes, so after a
// crash the same rows are written again and none is left that nobody knows of.
type recording struct {
	// Done was written whole. Begun, if there is one, follows it.
	Done  *recordingPass `json:"done"`
	Begun *recordingPass `json:"begun,omitempty"`
}

// recordingPass has all that is needed to draw its view again. Its JSON is stored.
type recordingPass struct {
	recorder.Cursor
	Position int64  `json:"position"`
	Prices   []byte `json:"prices"`

	view *recorder.View
}

func loadRecording(ctx context.Context, books store.ReadOnlyBooks) (r recording, _ error) {
	bodies, err := books.States(ctx, recorderState)
	if err == nil && len(bodies) > 0 {
		err = json.Unmarshal(bodies[0], &r)
	}
	return r, err
}

func (r *recording) passes() (passes []*recordingPass) {
	for _, pass := range [...]*recordingPass{r.Done, r.Begun} {
		if pass != nil {
			passes = append(passes, pass)
		}
	}
	return passes
}

// recordingDelay lets a minute's last news arrive, so that few rows are written twice.
const recordingDelay = 3 * time.Second

func (s *Server) runRecorder(ctx context.Context) {
	for {
		now := s.Now()
		if !follow.Sleep(ctx, now.Add(-recordingDelay).Truncate(time.Minute).Add(time.Minute+recordingDelay).Sub(now)) {
			return
		}
		if err := s.Record(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error("the tf_* rows were not written; they are made up for in a minute", "error", err)
		}
	}
}

// Record writes the recorder's rows up to the last whole minute. Serve calls it, and it
// is not safe for concurrent use.
func (s *Server) Record(ctx context.Context) error {
	now, err := s.records.latest(ctx)
	if err != nil {
		return err
	}
	r := &s.recording
	for _, pass := range r.passes() {
		if pass.view == nil {
			if pass.view, err = s.view(s.records.pinned[pass.Position], pass); err != nil {
				return err
			}
		}
	}
	s.records.pinned = nil
	if r.Begun != nil {
		if err := s.finishPass(ctx); err != nil {
			return err
		}
	}
	pass := &recordingPass{Position: now.position}
	if r.Done != nil {
		pass.Cursor = r.Done.Cursor
	}
	pass.Cursor = pass.Next(now.fleet, s.now())
	if pass.Prices, err = s.Books.Prices(ctx); err != nil {
		return err
	}
	if pass.view, err = s.view(now.fleet, pass); err != nil {
		return err
	}
	r.Begun = pass
	return s.finishPass(ctx)
}

func (s *Server) view(f *fleet.Fleet, pass *recordingPass) (_ *recorder.View, err error) {
	var book *pricing.Book
	if pass.Prices != nil {
		if book, err = pricing.ParseStored("prices", pass.Prices, s.Zone); err != nil {
			return nil, err
		}
	}
	return recorder.NewView(f, book, s.Hardware, pass.From), nil
}

func (s *Server) finishPass(ctx context.Context) error {
	r := &s.recording
	if err := s.saveRecording(ctx); err != nil {
		return err
	}
	write, done := s.intake.Begin(ctx, ingest.Recorder), recordingPass{}
	defer write.Close()
	if r.Done != nil {
		done = *r.Done
	}
	if err := r.Begun.view.Rows(done.view, done.Until, fleet.Span{From: r.Begun.From, To: r.Begun.Until}, write.Add); err != nil {
		return err
	} else if err := write.Flush(); err != nil {
		return err
	}
	if write.Rejected > 0 {
		s.Log.Warn("some tf_* rows were refused", "error", write.Summary())
	}
	r.Done, r.Begun = r.Begun, nil
	return s.saveRecording(ctx)
}

func (s *Server) saveRecording(ctx context.Context) error {
	body, _ := json.Marshal(s.recording) // plain values
	return s.Books.SetState(ctx, recorderState, body)
}
