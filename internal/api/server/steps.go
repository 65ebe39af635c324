package server

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"reflect"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/runs"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/store"
)

const stepsPath = "/api/v1/steps"

// StepsTaken is what became of some lines.
type StepsTaken struct {
	Accepted int             `json:"accepted"`
	Problems []fleet.Problem `json:"problems" doc:"The first 1,000 lines that were not."`
	Warnings []string        `json:"warnings"`
}

func (s *Server) addSteps(mux *router, api huma.API) {
	mux.HandleFunc("POST "+stepsPath, s.postSteps)
	answer := map[string]*huma.MediaType{"application/json": {Schema: api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[StepsTaken](), true, "")}}
	api.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "post-steps", Method: http.MethodPost, Path: stepsPath, Security: needsToken,
		Summary: "Record training steps, heartbeats and exits, as JSON Lines", Description: "Sending a line again changes nothing. Send again after 429 and 503.",
		RequestBody: &huma.RequestBody{Content: map[string]*huma.MediaType{"application/x-ndjson": {}}},
		Responses:   map[string]*huma.Response{"200": {Description: "OK", Content: answer}, "400": {Description: "Some lines are bad; the rest are recorded.", Content: answer}},
	})
}

func (s *Server) postSteps(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	limitBody(w, r)
	write := s.intake.Begin(ctx, ingest.Steps)
	defer write.Close()
	body, err := readBody(r, write, "identity")
	out, sink := source.NewResult("body"), s.newStepSink(ctx, write)
	if err == nil {
		err = write.ReserveRows(len(body))
	}
	if err == nil {
		err = steps.ReadLines(bytes.NewReader(body), &source.Options{Steps: sink.add}, out)
	}
	if err = sink.close(err); err != nil {
		status := s.stepsFailure(ctx, err)
		if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
		}
		refuse(w, status, err.Error())
		return
	}
	status := http.StatusOK
	if out.Unreadables > 0 {
		status = http.StatusBadRequest
	}
	writeJSON(w, status, StepsTaken{out.Report.Records, out.Problems, sink.warnings()})
}

func (s *Server) stepsFailure(ctx context.Context, err error) int {
	var bad badRequest
	switch {
	case errors.As(err, &bad):
		return bad.status
	case errors.Is(err, runs.ErrFull) || errors.Is(err, store.ErrBusy):
		return http.StatusTooManyRequests
	case !errors.Is(err, store.ErrFull) && !errors.Is(err, store.ErrUnavailable) && ctx.Err() == nil:
		s.Log.Error("storing steps", "error", err)
	}
	return http.StatusServiceUnavailable
}

// stepSink gives lines to their runs, and to the sample store if there is one.
type stepSink struct {
	*Server
	ctx     context.Context
	batch   *runs.Batch
	write   *ingest.Write
	row     sample.Row
	failure error
}

func (s *Server) newStepSink(ctx context.Context, write *ingest.Write) *stepSink {
	return &stepSink{Server: s, ctx: ctx, batch: s.runs.Begin(), write: write}
}

func (k *stepSink) add(number int, l *step.Line) error {
	if l.Run == source.UnnamedRun {
		return fleet.Problem{Line: number, Message: "the steps name no run, so the server cannot keep them; give the file to `gputally diagnose`"}
	}
	if l.Time == 0 {
		l.Time = int64(k.now())
	}
	origin, err := k.batch.Add(k.ctx, l)
	if errors.As(err, new(runs.Refusal)) {
		return err
	} else if err == nil && k.Samples != nil && l.Kind != step.Beat {
		runs.FillRow(&k.row, l, origin)
		k.row.Line = number
		err = k.write.Add(&k.row)
	}
	if k.failure = err; err != nil {
		return fleet.Problem{Line: number, Message: err.Error()} // which ends the reading
	}
	return nil
}

// close takes the error of the reading, and returns that of the whole.
func (k *stepSink) close(err error) error {
	if k.failure != nil {
		err = k.failure
	} else if err == nil && k.row.Table != "" {
		err = k.write.Flush()
	}
	k.batch.NotInTable = err != nil || k.write.Rejected > 0
	return errors.Join(err, k.batch.Close(context.WithoutCancel(k.ctx)))
}

func (k *stepSink) warnings() []string {
	if k.write.Rejected == 0 || k.row.Table == "" {
		return []string{}
	}
	return []string{"Some steps count for the verdict, but are not in the table " + sample.StepsTable + ": " + k.write.Summary()}
}
