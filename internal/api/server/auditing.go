package server

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/felixge/httpsnoop"

	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
)

// isAudited is true of what only an admin may change or take away, and of imports, which move bills.
func isAudited(pattern string, need access.Need) bool {
	changes := !strings.HasPrefix(pattern, "GET ") && pattern != "POST "+alertsTestPath
	return need == access.Administering && changes || pattern == backupPattern || pattern == importPattern
}

type outcomeKey struct{}

// noteInAudit says what a request came to, if it is one that is audited.
func noteInAudit(ctx context.Context, note string) {
	if outcome, ok := ctx.Value(outcomeKey{}).(*audit.Outcome); ok {
		outcome.Note = note
	}
}

// audited keeps the start of a request's body, in which no route takes a secret, and nothing of the answer.
func (s *Server) audited(w http.ResponseWriter, r *http.Request, pattern string, next http.Handler) {
	const mostBytes = 2 << 10
	request := r.URL.RawQuery[:min(len(r.URL.RawQuery), mostBytes)]
	if pattern != importPattern {
		body := bufio.NewReaderSize(r.Body, mostBytes)
		start, _ := body.Peek(mostBytes) // the route meets the error again
		request = strings.TrimSpace(request + " " + string(start))
		r.Body = struct {
			io.Reader
			io.Closer
		}{body, r.Body}
	}
	var outcome audit.Outcome
	end := s.audit.Begin(r.Context(), callerOf(r.Context()).Identity, r.RemoteAddr, pattern, request)
	defer func() { end(outcome) }()
	status := httpsnoop.CaptureMetrics(next, w, r.WithContext(context.WithValue(r.Context(), outcomeKey{}, &outcome))).Code
	if outcome.OK = status < http.StatusBadRequest; !outcome.OK && outcome.Note == "" {
		outcome.Note = http.StatusText(status)
	}
}

// AuditPage is entries of the audit log, latest first.
type AuditPage struct {
	Entries []audit.Entry `json:"entries"`
	Count   int           `json:"entry_count" doc:"Before offset and limit."`
}

type auditInput struct {
	Since  string `query:"since" doc:"How far back, such as 12h or 30d. Default: all."`
	Offset int    `query:"offset" minimum:"0"`
	Limit  int    `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
}

func (s *Server) addAudit(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-audit", Method: http.MethodGet, Path: "/api/v1/audit", Security: needsToken, Summary: "Who did what as an admin, or imported what, latest first",
	}, func(ctx context.Context, in *auditInput) (_ *viewOutput[AuditPage], err error) {
		var since time.Time
		if in.Since != "" {
			if since, err = s.ago(in.Since); err != nil {
				return nil, err
			}
		}
		entries, err := s.audit.Entries(ctx, since)
		if err != nil {
			return nil, s.failure(ctx, "reading the books", err)
		}
		slices.Reverse(entries)
		page := new(AuditPage)
		page.Entries, page.Count = pageOf(entries, in.Offset, in.Limit)
		return &viewOutput[AuditPage]{page}, nil
	})
}
