package server

import (
	"context"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/jobs"
)

type (
	jobsInput struct {
		Selection
		Limit int `query:"limit" minimum:"0" default:"1000" doc:"The most jobs to return; 0 is all."`
	}
	jobsOutput struct{ Body *jobs.JobList }

	timelineInput struct {
		Selection
		ID    string `path:"id" doc:"A job's or a pod's id, as people or the scheduler write it. Write a slash as %2F."`
		Limit int    `query:"limit" minimum:"0" maximum:"1000" default:"20" doc:"The most jobs to return, if several have that id."`
	}
	timelineOutput struct{ Body *jobs.Timelines }

	queuesInput struct {
		Selection
		Limit int `query:"limit" minimum:"0" doc:"The most queues to return. Default: all."`
	}
	queuesOutput struct{ Body *jobs.QueueList }
)

func (s *Server) addJobs(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-jobs", Method: http.MethodGet, Path: "/api/v1/jobs", Security: needsToken,
		Summary: "The jobs behind a statement, dearest first, with their attempts",
	}, s.jobs)
	huma.Register(api, huma.Operation{
		OperationID: "get-job", Method: http.MethodGet, Path: "/api/v1/jobs/{id}", Security: needsToken,
		Summary:     "Where a job's time went, across its attempts, and why it waited",
		Description: "It covers the job's whole life. Of the filters, only the one on clusters applies.",
	}, s.timeline)
	huma.Register(api, huma.Operation{
		OperationID: "list-queues", Method: http.MethodGet, Path: "/api/v1/queues", Security: needsToken,
		Summary:     "Each queue's quota, use and backlog now, and its waits in a window",
		Description: "The filters on accounts, clusters and queues apply.",
	}, s.queues)
}

func (s *Server) jobs(ctx context.Context, in *jobsInput) (*jobsOutput, error) {
	work, err := s.prepare(ctx, &in.Selection, in.request("", in.Limit), recordsOnly)
	if err != nil {
		return nil, err
	}
	list, err := jobs.List(work.fleet, work.query)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	list.Warnings = append(work.warnings, list.Warnings...)
	return &jobsOutput{list}, nil
}

func (s *Server) timeline(ctx context.Context, in *timelineInput) (*timelineOutput, error) {
	in.Live = true
	work, err := s.prepare(ctx, &in.Selection, in.request("", in.Limit), recordsOnly)
	if err != nil {
		return nil, err
	}
	list, err := jobs.ListTimelines(work.fleet, work.query, in.ID)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	} else if list.JobCount == 0 {
		return nil, huma.Error404NotFound(fmt.Sprintf("no job with GPUs has the id %.100q", in.ID))
	}
	return &timelineOutput{list}, nil
}

func (s *Server) queues(ctx context.Context, in *queuesInput) (*queuesOutput, error) {
	in.Live = true
	work, err := s.prepare(ctx, &in.Selection, in.request("", in.Limit), recordsOnly)
	if err != nil {
		return nil, err
	}
	list, err := jobs.ListQueues(work.fleet, work.query)
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	return &queuesOutput{list}, nil
}
