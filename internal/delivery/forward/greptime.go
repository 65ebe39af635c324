package forward

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// greptimeSender posts line protocol to GreptimeDB, after creating the standard tables there. If a write created
// them, they would have other time columns and no indexes.
type greptimeSender struct {
	influxSender
	sqlAddress *url.URL
	retentions Retentions
	isMigrated bool
	// ttls has the retention that was last set on each table.
	ttls map[string]sample.Retention
}

func newGreptimeSender(e endpoint, retentions Retentions) *greptimeSender {
	base := e.address
	addressOf := func(path string) *url.URL {
		address := base.JoinPath(path)
		address.RawQuery = url.Values{"db": {cmp.Or(e.Database, "public")}}.Encode()
		return address
	}
	e.address = addressOf("v1/influxdb/api/v2/write")
	e.tokenScheme = "token"
	return &greptimeSender{
		influxSender: influxSender{endpoint: e},
		sqlAddress:   addressOf("v1/sql"),
		retentions:   retentions,
		ttls:         map[string]sample.Retention{},
	}
}

// send asks for the rows to be tried table by table after the server refuses them, because GreptimeDB takes either
// all of a request or none of it.
func (s *greptimeSender) send(ctx context.Context, rows []sample.Row) error {
	err := s.influxSender.send(ctx, rows)
	refused, isRefusal := errors.AsType[refusal](err)
	isFromServer := isRefusal && errors.As(refused.cause, new(statusError))
	if isFromServer && refused.split == nil {
		refused.split = splitByTable
		return refused
	}
	return err
}

func splitByTable(rows []sample.Row) [][]sample.Row {
	slices.SortStableFunc(rows, func(a, b sample.Row) int { return strings.Compare(a.Table, b.Table) })
	var parts [][]sample.Row
	start := 0
	for end := 1; end <= len(rows); end++ {
		if end == len(rows) || rows[end].Table != rows[start].Table {
			parts = append(parts, rows[start:end])
			start = end
		}
	}
	return parts
}

func (s *greptimeSender) prepare(ctx context.Context) error {
	if !s.isMigrated {
		if err := s.migrate(ctx); err != nil {
			return err
		}
		s.isMigrated = true
	}
	return s.updateTTLs(ctx)
}

// updateTTLs sets the retention of each standard table, if it has changed.
func (s *greptimeSender) updateTTLs(ctx context.Context) error {
	ours, err := s.retentions(ctx)
	if err != nil {
		return err
	}
	for _, table := range sample.StandardTables {
		ttl := cmp.Or(s.Retention, ours[table.Name])
		// A standby server does not know its retentions, and gives 0.
		if ttl == 0 || ttl == s.ttls[table.Name] {
			continue
		}
		if _, err := s.runSQL(ctx, fmt.Sprintf("ALTER TABLE %s SET 'ttl'='%s'", table.Name, ttl)); err != nil {
			return err
		}
		s.ttls[table.Name] = ttl
	}
	return nil
}

// migrate runs the migrations that the database has not had, and records each one in the table gputally_schema.
func (s *greptimeSender) migrate(ctx context.Context) error {
	applied, err := s.schemaVersion(ctx)
	if err != nil {
		return err
	}
	for i := applied; i < len(greptimeMigrations); i++ {
		for _, table := range sample.StandardTables {
			if _, err := s.runSQL(ctx, greptimeMigrations[i](table)); err != nil {
				return err
			}
		}
		record := fmt.Sprintf("INSERT INTO gputally_schema (`version`, `ts`) VALUES (%d, now())", i+1)
		if _, err := s.runSQL(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

// schemaVersion returns how many migrations the database has had.
func (s *greptimeSender) schemaVersion(ctx context.Context) (int, error) {
	const create = "CREATE TABLE IF NOT EXISTS gputally_schema " +
		"(`version` BIGINT, `ts` TIMESTAMP(3) TIME INDEX, PRIMARY KEY (`version`)) ENGINE=mito WITH(ttl='forever')"
	if _, err := s.runSQL(ctx, create); err != nil {
		return 0, err
	}
	rows, err := s.runSQL(ctx, "SELECT max(`version`) FROM gputally_schema")
	if err != nil {
		return 0, err
	}
	if len(rows) != 1 || len(rows[0]) != 1 || rows[0][0] == nil {
		return 0, nil
	}
	return max(0, *rows[0][0]), nil
}

// runSQL runs a statement and returns its rows, whose values must be integers or null.
func (s *greptimeSender) runSQL(ctx context.Context, statement string) ([][]*int, error) {
	failed := func(err error) error { return fmt.Errorf("%.60s: %w", statement, err) }
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	form := url.Values{"sql": {statement}}
	body, err := s.post(ctx, s.sqlAddress, header, []byte(form.Encode()))
	if err != nil {
		return nil, failed(err)
	}
	var answer struct {
		Error  string
		Output []struct{ Records struct{ Rows [][]*int } }
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, failed(err)
	}
	if len(answer.Output) == 0 {
		return nil, failed(errors.New(cmp.Or(answer.Error, "the answer has no output")))
	}
	return answer.Output[0].Records.Rows, nil
}
