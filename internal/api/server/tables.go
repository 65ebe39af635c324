package server

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// Retention says how long rows are kept.
type Retention struct {
	Retention       string `json:"retention,omitempty" doc:"Of raw rows: such as 12h, 30d, 2y or forever. To set, default undoes an earlier setting."`
	HourlyRetention string `json:"hourly_retention,omitempty" doc:"Of their roll-ups."`
}

// RetentionRequest changes what it names, and leaves the rest.
type RetentionRequest struct {
	Table string `json:"table,omitempty" doc:"Default: all tables that have none of their own."`
	Retention
}

// TableList is the sample tables, and the retention of those with none of their own.
type TableList struct {
	Retention
	Tables []Table `json:"tables"`
}

// Table describes a sample table.
type Table struct {
	Name    string `json:"name" doc:"In SQL."`
	Written string `json:"written_as" doc:"Differs from name where SQL could not tell the two apart."`
	Retention
	Rows    int64    `json:"rows" doc:"Raw rows, with repeats that are yet to be merged."`
	Bytes   int64    `json:"bytes" doc:"Of its files. The newest rows are not in them yet."`
	Columns []Column `json:"columns"`
}

// Column describes a column of one.
type Column struct {
	Name    string `json:"name"`
	Written string `json:"written_as"`
	Role    string `json:"role" enum:"tag,field,time"`
	Type    string `json:"type"`
}

type (
	tablesOutput   struct{ Body TableList }
	retentionInput struct{ Body RetentionRequest }
	dropInput      struct {
		Table string `query:"table" required:"true" minLength:"1"`
	}
)

func (s *Server) addTables(api huma.API) {
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "list-tables", Method: http.MethodGet, Path: "/api/v1/tables", Summary: "The sample tables, with their columns, size and retention",
	}), func(ctx context.Context, _ *struct{}) (*tablesOutput, error) { return s.tablesAfter(ctx, "", nil) })
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "set-retention", Method: http.MethodPost, Path: "/api/v1/tables/retention", Summary: "Change a retention, and delete what is past it",
	}), s.setRetention)
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "compact-tables", Method: http.MethodPost, Path: "/api/v1/tables/compact", Summary: "Put all rows in as few files as can be, now",
	}), func(ctx context.Context, _ *struct{}) (*tablesOutput, error) {
		return s.tablesAfter(ctx, "compacting", s.Samples.Compact(ctx))
	})
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "drop-table", Method: http.MethodPost, Path: "/api/v1/tables/drop", Summary: "Delete a table and its roll-up",
	}), func(ctx context.Context, in *dropInput) (*tablesOutput, error) {
		return s.tablesAfter(ctx, "dropping the table", s.Samples.Drop(ctx, in.Table))
	})
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "set-aside", Method: http.MethodPost, Path: "/api/v1/tables/set-aside", Summary: "Check every file of samples, and take the damaged ones out of their tables",
	}), s.setAside)
}

// Change reads the retentions that r names.
func (r Retention) Change() (change store.RetentionChange, err error) {
	parse := func(text string) (retention *sample.Retention) {
		if text != "" && err == nil {
			if retention = new(sample.Retention); text != "default" {
				*retention, err = sample.ParseRetention(text)
			}
		}
		return retention
	}
	change = store.RetentionChange{Raw: parse(r.Retention), Hourly: parse(r.HourlyRetention)}
	return change, err
}

func (s *Server) setRetention(ctx context.Context, in *retentionInput) (*tablesOutput, error) {
	change, err := in.Body.Change()
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	} else if change == (store.RetentionChange{}) {
		return nil, huma.Error400BadRequest("give retention, hourly_retention or both")
	}
	return s.tablesAfter(ctx, "setting the retention", s.Samples.SetRetention(ctx, in.Body.Table, change))
}

// tablesAfter answers with the tables, or with how a change to them failed.
func (s *Server) tablesAfter(ctx context.Context, doing string, failed error) (*tablesOutput, error) {
	if failed != nil {
		return nil, s.sampleFailure(ctx, doing, failed)
	}
	catalog, err := s.Samples.Tables(ctx, scopeOf(ctx))
	if err != nil {
		return nil, s.sampleFailure(ctx, "listing the tables", err)
	}
	spell := func(r store.Retention) Retention { return Retention{r.Raw.String(), r.Hourly.String()} }
	list := TableList{Retention: spell(catalog.Default)}
	for _, t := range catalog.Tables {
		table := Table{Name: t.SQL, Written: t.Name, Retention: spell(t.Retention), Rows: t.Rows, Bytes: t.Bytes}
		for _, role := range []string{"tag", "field"} {
			for _, c := range t.Columns {
				if c.Tag == (role == "tag") {
					table.Columns = append(table.Columns, Column{c.SQL, c.Name, role, c.SQLType()})
				}
			}
		}
		table.Columns = append(table.Columns, Column{t.TimeColumn, t.TimeColumn, "time", "TIMESTAMP"})
		list.Tables = append(list.Tables, table)
	}
	return &tablesOutput{list}, nil
}

// SetAsideList is the damaged files that were taken out of their tables.
type SetAsideList struct {
	Files []store.SetAside `json:"files"`
}

func (s *Server) setAside(ctx context.Context, _ *struct{}) (*viewOutput[SetAsideList], error) {
	done, err := s.Samples.SetAside(ctx)
	var names []string
	for _, file := range done {
		names = append(names, file.File)
	}
	noteInAudit(ctx, words.List(names, 20))
	if err != nil {
		return nil, s.sampleFailure(ctx, "setting damaged files aside", err)
	}
	return &viewOutput[SetAsideList]{&SetAsideList{append([]store.SetAside{}, done...)}}, nil
}
