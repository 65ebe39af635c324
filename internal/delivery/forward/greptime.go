package forward

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// greptimeSender writes line protocol, after it has made the standard tables.
// Left to itself, GreptimeDB would give them other time columns and no indexes.
type greptimeSender struct {
	influxSender
	sqlAddress *url.URL
	retentions Retentions
	upgraded   bool
	ttls       map[string]sample.Retention // as last set
}

func newGreptime(t Target, base *url.URL, retentions Retentions) *greptimeSender {
	at := func(path string) *url.URL {
		address := base.JoinPath(path)
		address.RawQuery = url.Values{"db": {cmp.Or(t.Database, "public")}}.Encode()
		return address
	}
	return &greptimeSender{
		influxSender: influxSender{endpoint: endpoint{t, at("v1/influxdb/api/v2/write"), "token"}},
		sqlAddress:   at("v1/sql"), retentions: retentions, ttls: map[string]sample.Retention{},
	}
}

// greptimeVersions take the schema from each version to the next. Every statement
// can run twice, since no transaction spans them. Never edit one: add another.
var greptimeVersions = []func(sample.Table) string{createTable, addFields}

var greptimeTypes = map[sample.Kind]string{sample.Float: "DOUBLE", sample.Int: "BIGINT", sample.Uint: "BIGINT UNSIGNED", sample.Text: "STRING"}

func columnDefinition(c sample.Column) string {
	definition := "`" + c.Name + "` " + greptimeTypes[c.Kind] + " NULL"
	switch {
	case c.Name == "worker" || c.Name == "pod": // too many values for an inverted index
		return definition + " SKIPPING INDEX"
	case c.Tag:
		return definition + " INVERTED INDEX"
	case c.Name == "message":
		return definition + " FULLTEXT INDEX WITH (analyzer = 'English', case_sensitive = 'false')"
	}
	return definition
}

func createTable(t sample.Table) string {
	var columns, key []string
	for _, c := range t.Columns {
		if columns = append(columns, columnDefinition(c)); c.Tag {
			key = append(key, "`"+c.Name+"`")
		}
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s, `%s` TIMESTAMP(3) TIME INDEX, PRIMARY KEY (%s)) ENGINE=mito WITH(ttl='30d', merge_mode='last_non_null')",
		t.Name, strings.Join(columns, ", "), t.TimeColumn, strings.Join(key, ", "))
}

// addFields completes a table that was there before us, made by a write or by an
// early TensorFusion.
func addFields(t sample.Table) string {
	var additions []string
	for _, c := range t.Columns {
		if !c.Tag {
			additions = append(additions, "ADD COLUMN IF NOT EXISTS `"+c.Name+"` "+greptimeTypes[c.Kind]+" NULL")
		}
	}
	return "ALTER TABLE " + t.Name + " " + strings.Join(additions, ", ")
}

// sql returns the rows of a statement.
func (s *greptimeSender) sql(ctx context.Context, statement string) ([][]*int, error) {
	var answer struct {
		Error  string
		Output []struct{ Records struct{ Rows [][]*int } }
	}
	body, err := s.post(ctx, s.sqlAddress, "application/x-www-form-urlencoded", []byte(url.Values{"sql": {statement}}.Encode()), false)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err == nil && len(answer.Output) == 0 {
		err = errors.New(cmp.Or(answer.Error, "the answer has no output"))
	}
	if err != nil {
		return nil, fmt.Errorf("%.60s: %w", statement, err)
	}
	return answer.Output[0].Records.Rows, nil
}

func (s *greptimeSender) prepare(ctx context.Context) error {
	if !s.upgraded {
		if err := s.upgrade(ctx); err != nil {
			return err
		}
		s.upgraded = true
	}
	ours, err := s.retentions(ctx)
	for _, t := range sample.Standard {
		if ttl := cmp.Or(s.Retention, ours[t.Name]); err == nil && ttl != 0 && s.ttls[t.Name] != ttl { // a standby knows none
			if _, err = s.sql(ctx, fmt.Sprintf("ALTER TABLE %s SET 'ttl'='%s'", t.Name, ttl)); err == nil {
				s.ttls[t.Name] = ttl
			}
		}
	}
	return err
}

func (s *greptimeSender) upgrade(ctx context.Context) error {
	_, err := s.sql(ctx, "CREATE TABLE IF NOT EXISTS gputally_schema (`version` BIGINT, `ts` TIMESTAMP(3) TIME INDEX, PRIMARY KEY (`version`)) ENGINE=mito WITH(ttl='forever')")
	if err != nil {
		return err
	}
	rows, err := s.sql(ctx, "SELECT max(`version`) FROM gputally_schema")
	version := 0
	if len(rows) == 1 && len(rows[0]) == 1 && rows[0][0] != nil {
		version = max(0, *rows[0][0])
	}
	for ; err == nil && version < len(greptimeVersions); version++ {
		for _, t := range sample.Standard {
			if _, err := s.sql(ctx, greptimeVersions[version](t)); err != nil {
				return err
			}
		}
		_, err = s.sql(ctx, fmt.Sprintf("INSERT INTO gputally_schema (`version`, `ts`) VALUES (%d, now())", version+1))
	}
	return err
}

// send tries table by table after a refusal, since GreptimeDB takes all of a
// request or none.
func (s *greptimeSender) send(ctx context.Context, rows []sample.Row) error {
	err := s.influxSender.send(ctx, rows)
	if refused := (refusal{}); errors.As(err, &refused) && refused.retryParts == nil && errors.As(refused.error, new(statusError)) {
		refused.retryParts = byTable
		return refused
	}
	return err
}

func byTable(rows []sample.Row) (parts [][]sample.Row) {
	slices.SortStableFunc(rows, func(a, b sample.Row) int { return strings.Compare(a.Table, b.Table) })
	for start, i := 0, 1; i <= len(rows); i++ {
		if i == len(rows) || rows[i].Table != rows[start].Table {
			parts, start = append(parts, rows[start:i]), i
		}
	}
	return parts
}
