package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/findings"
)

// NewReview is what someone says of a finding.
type NewReview struct {
	ID     string `json:"id" pattern:"^[0-9a-f]{12}$" patternDescription:"a finding's id"`
	Status string `json:"status" enum:"open,acknowledged,muted"`
	Signature
}

type (
	findingsInput struct {
		Selection
		Kinds    string `query:"kind" doc:"Comma-separated. Default: all."`
		Statuses string `query:"status" doc:"Comma-separated: open, acknowledged, muted; or all. Default: all but muted."`
		ID       string `query:"id"`
		Limit    int    `query:"limit" minimum:"0" default:"100" doc:"The most findings to return; 0 is all."`
	}
	findingsOutput struct{ Body *findings.FindingList }
	reviewInput    struct{ Body NewReview }
	reviewOutput   struct{ Body findings.Review }

	nodesInput struct {
		Selection
		Limit int `query:"limit" minimum:"0" default:"100" doc:"The most nodes to return; 0 is all."`
	}
	nodesOutput struct{ Body *findings.NodeList }
)

func (s *Server) addFindings(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-findings", Method: http.MethodGet, Path: "/api/v1/findings", Security: needsToken,
		Summary: "Where a window's time was lost, dearest first, with owner, evidence and next step",
	}, s.findings)
	huma.Register(api, huma.Operation{
		OperationID: "review-finding", Method: http.MethodPost, Path: "/api/v1/findings/reviews", Security: needsToken,
		Summary: "Acknowledge or mute a finding, with a reason, or open it again",
	}, s.review)
	huma.Register(api, huma.Operation{
		OperationID: "list-nodes", Method: http.MethodGet, Path: "/api/v1/nodes", Security: needsToken,
		Summary: "Nodes and their GPUs, ranked by the damage that they did to jobs",
	}, s.nodes)
}

func (s *Server) findings(ctx context.Context, in *findingsInput) (*findingsOutput, error) {
	choice, err := findings.ParseChoice(in.Kinds, in.Statuses)
	if choice.ID = in.ID; err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	work, err := s.prepare(ctx, &in.Selection, in.request("", in.Limit), withUsage)
	if err != nil {
		return nil, err
	}
	if choice.Reviews, err = s.reviews(ctx); err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	list, err := findings.List(work.fleet, work.query, work.rules, choice)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	list.Warnings = append(work.warnings, list.Warnings...)
	return &findingsOutput{list}, nil
}

const reviewPrefix = "review/"

func (s *Server) reviews(ctx context.Context) (map[string]findings.Review, error) {
	bodies, err := s.Books.States(ctx, reviewPrefix)
	reviews := make(map[string]findings.Review, len(bodies))
	for i := 0; i < len(bodies) && err == nil; i++ {
		var review findings.Review
		err = json.Unmarshal(bodies[i], &review)
		reviews[review.ID] = review
	}
	return reviews, err
}

func (s *Server) review(ctx context.Context, in *reviewInput) (*reviewOutput, error) {
	signed := in.Body.of(ctx)
	if signed.Reason == "" && in.Body.Status != findings.Open {
		return nil, huma.Error422UnprocessableEntity("say why, in a reason")
	}
	// Most are recent. Some are only in a short window, such as a job that was small for a month.
	id := ""
	for _, window := range []Selection{{Month: "this"}, {Month: "last"}, {Since: "1d"}, {}} {
		found, err := s.findings(ctx, &findingsInput{Selection: window, ID: in.Body.ID})
		if err != nil {
			return nil, err
		}
		if listed := found.Body.Findings; len(listed) > 0 {
			// It may have been asked for by an id that it had before.
			id = listed[0].ID
			if slices.ContainsFunc(listed, func(f findings.Finding) bool { return f.ID == in.Body.ID }) {
				id = in.Body.ID
			}
			break
		}
	}
	if id == "" {
		return nil, huma.Error404NotFound(fmt.Sprintf("no finding has the id %s", in.Body.ID))
	}
	review := findings.Review{ID: id, Status: in.Body.Status, Reason: signed.Reason, By: signed.By, At: s.now().Format(s.Zone)}
	body, _ := json.Marshal(review) // plain values
	if err := s.Books.SetState(ctx, reviewPrefix+review.ID, body); err != nil {
		return nil, s.failure(ctx, "keeping the review", err)
	}
	return &reviewOutput{review}, nil
}

func (s *Server) nodes(ctx context.Context, in *nodesInput) (*nodesOutput, error) {
	work, err := s.prepare(ctx, &in.Selection, in.request("", in.Limit), withUsage) // dcgm-exporter's Xids come by way of samples
	if err != nil {
		return nil, err
	}
	list, err := findings.ListNodes(work.fleet, work.query, work.rules)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	list.Warnings = append(work.warnings, list.Warnings...)
	return &nodesOutput{list}, nil
}
