package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/logs"
	"github.com/gputally/gputally/internal/service/query"
	"github.com/gputally/gputally/internal/store"
)

const parquetType = "application/vnd.apache.parquet"

// sampleHandlers serve SQL, the search of logs, and the metrics of nodes.
type sampleHandlers struct {
	samples store.Samples
	query   *query.Service
	logs    *logs.Service
	clock   clock.Clock
}

func (h sampleHandlers) register(r *router) {
	addDownload[store.Result](r, route{
		pattern:      "POST /api/v1/sql",
		id:           "sql",
		summary:      "Run read-only SQL over samples, jobs and holds",
		readsSamples: true,
	}, []string{"text/csv", "text/plain", parquetType}, h.sql)
	addJSON(r, route{
		pattern:      "GET /api/v1/logs",
		id:           "search-logs",
		summary:      "The latest log lines that have some words, oldest first",
		readsSamples: true,
	}, h.searchLogs)
	addJSON(r, route{
		pattern:      "GET /api/v1/nodes/metrics",
		id:           "node-metrics",
		summary:      "Recent rows of tf_node_resources, newest first",
		readsSamples: true,
	}, h.nodeMetrics)
}

type sqlInput struct {
	Format string `query:"format" enum:"json,csv,table,parquet" doc:"Default: json."`
	Body   wire.SQLRequest
}

func (h sampleHandlers) sql(ctx context.Context, in *sqlInput) (*fileOutput, error) {
	format := cmp.Or(in.Format, in.Body.Format, "json")
	result, err := h.query.Run(ctx, scopeOf(ctx), store.Query{SQL: in.Body.SQL, Parquet: format == "parquet"})
	if err != nil {
		return nil, err
	}

	attachment := `attachment; filename="result.` + format + `"`
	if format == "parquet" {
		return &fileOutput{ContentType: parquetType, Disposition: attachment, Body: result.Parquet}, nil
	}
	var out fileOutput
	var body bytes.Buffer
	switch format {
	case "csv":
		out = fileOutput{ContentType: "text/csv; charset=utf-8", Disposition: attachment}
		err = export.ResultCSV(&body, result)
	case "table":
		out = fileOutput{ContentType: "text/plain; charset=utf-8"}
		err = export.ResultTable(&body, result)
	default:
		out = fileOutput{ContentType: "application/json"}
		err = json.NewEncoder(&body).Encode(result)
	}
	out.Body = body.Bytes()
	return &out, err
}

type logsInput struct {
	Words     string `query:"q" maxLength:"1024" doc:"Words that must all be in the message, in any letter case. One that ends with * is the start of a word."`
	Component string `query:"component"`
	Container string `query:"container"`
	Namespace string `query:"namespace"`
	Pod       string `query:"pod"`
	Stream    string `query:"stream"`
	Job       string `query:"job" doc:"Only the lines of this job's pods, or that name it as a job, up to 15 minutes after its end."`
	Cluster   string `query:"cluster" doc:"The cluster of the job."`
	JobOffset int    `query:"job_offset" minimum:"0" doc:"How many later jobs have the same id."`
	Tails     bool   `query:"tails" doc:"Give the last lines of each of the job's pods, with the limit shared among them."`
	Window
	After  string `query:"after" pattern:"^[0-9]{1,18}$" doc:"The field next of an earlier answer, for the lines that were stored since."`
	Before string `query:"before" pattern:"^-?[0-9]{1,18}:[0-9]{1,9}$" doc:"The field earlier of another answer, for the lines before those."`
	Limit  int    `query:"limit" minimum:"1" maximum:"10000" default:"100"`
}

func (h sampleHandlers) searchLogs(ctx context.Context, in *logsInput) (*store.LogPage, error) {
	return h.logs.Search(ctx, logs.Request{
		Scope:  scopeOf(ctx),
		Window: clock.Window(in.Window),
		Words:  in.Words,
		Columns: map[string]string{
			"component": in.Component,
			"container": in.Container,
			"namespace": in.Namespace,
			"pod":       in.Pod,
			"stream":    in.Stream,
		},
		Job:    logs.JobChoice{ID: in.Job, Cluster: in.Cluster, Offset: in.JobOffset},
		Tails:  in.Tails,
		After:  in.After,
		Before: in.Before,
		Limit:  in.Limit,
	})
}

type nodeMetricsInput struct {
	Since string `query:"since" default:"1h"`
	All   bool   `query:"all" doc:"Every row, in place of the latest of each node."`
}

func (h sampleHandlers) nodeMetrics(ctx context.Context, in *nodeMetricsInput) ([]store.NodeMetrics, error) {
	since, err := h.clock.Ago(in.Since)
	if err != nil {
		return nil, err
	}
	return h.samples.NodeMetrics(ctx, scopeOf(ctx), since, in.All)
}
