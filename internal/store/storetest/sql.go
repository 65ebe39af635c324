package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// WantRefusal checks that a query is the user's fault, and why.
func (s *SampleStore) WantRefusal(query store.Query, why string) {
	s.T.Helper()
	_, err := s.Query(s.T.Context(), fleet.AllAccounts(), query)
	if !errors.As(err, new(store.QueryError)) || !strings.Contains(err.Error(), why) {
		s.T.Errorf("%.200s: %v, want %s", query.SQL, err, why)
	}
}

func sqlOnlyReads(s *SampleStore) {
	s.Put("m v=1")
	for why, queries := range map[string][]string{
		"only one SELECT":             {"DELETE FROM m", "INSERT INTO m VALUES (2, now())", "DROP TABLE m", "CREATE TABLE x (a INT)", "SELECT 1; SELECT 2", "SELECT 1; DROP TABLE m", ""},
		"there is no table":           {"SELECT * FROM journal", "SELECT * FROM m, catalog"},
		"there is no schema":          {"SELECT * FROM my.counter"},
		`did you mean "tf_gpu_usage"`: {"SELECT * FROM tf_gpu_usge"},
		"temperatur":                  {"SELECT temperatur FROM tf_gpu_usage"},
		"no NUL":                      {"SELECT 1\x00; DROP TABLE m"},
		"longer than 256 KiB":         {"SELECT " + strings.Repeat("1,", 1<<17) + "1"},
	} {
		for _, sql := range queries {
			s.WantRefusal(store.Query{SQL: sql}, why)
		}
	}
	s.Want("SELECT * FROM m; -- it is still there", `[[1,"2026-11-30T12:00:00Z"]]`)
}

func countersIncrease(s *SampleStore) {
	s.Put(fmt.Sprint("c v=5 ", Noon+30), "c v=1000", fmt.Sprint("c other=1 ", Noon+10), fmt.Sprint("c v=1060 ", Noon+20))
	s.WantAlways("SELECT increase(v, ts), increase(other, ts) FROM C", "[[65,null]]")
}

func recordsJoinSamples(s *SampleStore) {
	s.Put("m,node=a v=1", "m,node=b v=2", "m,node=c v=4")
	holds := &store.Relation{
		Columns: []store.RelationColumn{{Name: "node", Type: "VARCHAR"}, {Name: "gpu_seconds", Type: "DECIMAL(38,9)"}, {Name: "started", Type: "TIMESTAMP"}},
		Rows:    slices.Values([][]string{{"a", "999999999.999999999", "2026-11-30T11:00:00Z"}, {"b", "1000000000.000000002", ""}, {"", "", ""}}),
	}
	result, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{
		SQL: "SELECT sum(v), sum(gpu_seconds), min(started) FROM m JOIN holds USING (node)", Records: func(string) (*store.Relation, error) { return holds, nil },
	})
	s.Must(err)
	want(s.T, string(result.Rows), `[[3,"2000000000.000000001","2026-11-30T11:00:00Z"]]`)
}
