package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

const (
	sqlPath = "/api/v1/sql"
	// maxReads bounds the answers that are in memory, waiting for slow clients too.
	maxReads   = 16
	answerTime = 2 * time.Minute
)

// SQLRequest is a query.
type SQLRequest struct {
	SQL    string `json:"sql" doc:"One SELECT, in the dialect of the sample store: DuckDB's or ClickHouse's."`
	Format string `json:"format,omitempty" enum:"json,csv,table,parquet"`
}

type sqlInput struct {
	Format string `query:"format" enum:"json,csv,table,parquet" doc:"Default: json."`
	Body   SQLRequest
}

// readsSamples describes a route that reads the sample store.
func (s *Server) readsSamples(operation huma.Operation) huma.Operation {
	operation.Security = needsToken
	operation.Middlewares = huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(ctx)
		if mediaType, _ := mediaTypeOf(r); mediaType == "application/x-www-form-urlencoded" {
			r.Header.Set("Content-Type", "application/json") // curl -d says so of any body
		}
		if s.Samples == nil {
			refuse(w, http.StatusNotImplemented, store.ErrNoSamples.Error())
			return
		}
		select {
		case s.reads <- struct{}{}:
			defer func() { <-s.reads }()
			next(deadlineAtAnswer{ctx})
		default:
			w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
			refuse(w, http.StatusTooManyRequests, store.ErrBusy.Error())
		}
	}}
	return operation
}

type humaContext = huma.Context

// deadlineAtAnswer gives up on a client that does not take its answer.
type deadlineAtAnswer struct{ humaContext }

func (d deadlineAtAnswer) SetStatus(status int) {
	_, w := humago.Unwrap(d.humaContext)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(answerTime)) // not every transport has deadlines
	d.humaContext.SetStatus(status)
}

func tryLater(err error) error {
	return huma.ErrorWithHeaders(err, http.Header{"Retry-After": {strconv.Itoa(retrySeconds)}})
}

// sampleFailure words an error of the sample store for the client.
func (s *Server) sampleFailure(ctx context.Context, doing string, err error) error {
	switch {
	case errors.As(err, new(store.QueryError)):
		return huma.Error400BadRequest(err.Error())
	case errors.Is(err, store.ErrNoTable):
		return huma.Error404NotFound(err.Error())
	case errors.Is(err, store.ErrBusy):
		return tryLater(huma.Error429TooManyRequests(err.Error()))
	case errors.Is(err, store.ErrFull), errors.Is(err, store.ErrUnavailable):
		return tryLater(huma.Error503ServiceUnavailable(err.Error()))
	}
	if ctx.Err() == nil {
		s.Log.Error(doing, "error", err)
	}
	return huma.Error500InternalServerError(doing + " failed: " + err.Error())
}

func (s *Server) addSQL(api huma.API) {
	schema := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[store.Result](), true, "")
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "sql", Method: http.MethodPost, Path: sqlPath, Summary: "Run read-only SQL over samples, jobs and holds",
		Responses: map[string]*huma.Response{"200": {Content: map[string]*huma.MediaType{
			"application/json": {Schema: schema}, "text/csv": {}, "text/plain": {}, parquetType: {},
		}}},
	}), s.sql)
}

const parquetType = "application/vnd.apache.parquet"

func (s *Server) sql(ctx context.Context, in *sqlInput) (*fileOutput, error) {
	format := cmp.Or(in.Format, in.Body.Format, "json")
	result, err := s.Samples.Query(ctx, scopeOf(ctx), store.Query{
		SQL: in.Body.SQL, Parquet: format == "parquet",
		Records: func(name string) (*store.Relation, error) { return s.relation(ctx, name) },
	})
	if err != nil {
		return nil, s.sampleFailure(ctx, "the query", err)
	}
	var body bytes.Buffer
	out := &fileOutput{Disposition: `attachment; filename="result.` + format + `"`}
	switch format {
	case "parquet":
		out.ContentType, out.Body = parquetType, result.Parquet
		return out, nil
	case "csv":
		out.ContentType, err = "text/csv; charset=utf-8", export.ResultCSV(&body, result)
	case "table":
		out.ContentType, out.Disposition, err = "text/plain; charset=utf-8", "", export.ResultTable(&body, result)
	default:
		out.ContentType, out.Disposition, err = "application/json", "", json.NewEncoder(&body).Encode(result)
	}
	out.Body = body.Bytes()
	return out, err
}

// relation makes a table of the books' records.
func (s *Server) relation(ctx context.Context, name string) (*store.Relation, error) {
	text, err := s.Books.Prices(ctx)
	var book *pricing.Book
	if err == nil && text != nil {
		book, err = pricing.ParseStored("prices", text, s.Zone) // it sizes slices, and names models
	}
	if err != nil {
		return nil, err
	}
	s.catchUp(ctx, fleet.Span{From: fleet.NoTime, To: fleet.Forever}, s.records.unscheduled.concerns)
	now, err := s.records.latest(ctx)
	if err != nil {
		return nil, err
	}
	table := jobs.HoldTable(now.fleet, book)
	if name == "jobs" {
		table = jobs.JobTable(now.fleet, book)
	}
	version := fnv.New64a()
	_, _ = version.Write(strconv.AppendInt(append(text, 0), now.version, 10)) // a hash does not fail
	relation := &store.Relation{Version: int64(version.Sum64() >> 1), Rows: table.Rows}
	for _, column := range table.Columns {
		relation.Columns = append(relation.Columns, store.RelationColumn{Name: column[0], Type: column[1]})
	}
	return relation, nil
}
