package storetest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

func sqlOnlyReads(s *SampleStore) {
	s.Put("m v=1")
	for why, queries := range map[string][]string{
		"only one SELECT": {
			"DELETE FROM m", "INSERT INTO m VALUES (2, now())", "DROP TABLE m", "CREATE TABLE x (a INT)",
			"SELECT 1; SELECT 2", "SELECT 1; DROP TABLE m", "",
		},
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

// suggestionsAreRelevant checks that an error does not send users to tables which they do not use.
func suggestionsAreRelevant(s *SampleStore) {
	s.Put("m v=1")
	for _, sql := range []string{"SELECT * FROM nodes", "SELECT * FROM hour", "SELECT temperatur FROM m"} {
		_, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: sql})
		if err == nil || regexp.MustCompile(`tf_|_hourly|temperature`).MatchString(err.Error()) {
			s.T.Errorf("%s: %v", sql, err)
		}
	}
}

func countersIncrease(s *SampleStore) {
	// The counter v grows by 60, is reset, and grows by 5. Its rows arrive out of order.
	s.Put(
		fmt.Sprint("c v=5 ", Noon+30),
		"c v=1000",
		fmt.Sprint("c other=1 ", Noon+10),
		fmt.Sprint("c v=1060 ", Noon+20),
	)
	s.WantAlways("SELECT increase(v, ts), increase(other, ts) FROM C", "[[65,null]]")
}

func untilHidesTheFuture(s *SampleStore) {
	s.Put(fmt.Sprint("m v=1 ", Noon-60), fmt.Sprint("m v=2 ", Noon))
	until := store.Query{SQL: "SELECT sum(v) FROM m", Until: time.Unix(Noon-60, 0)}
	want(s.T, s.rowsOf(until), "[[1]]")
	since := store.Query{SQL: "SELECT sum(v), (SELECT sum(v_sum) FROM m_hourly) FROM m", Since: time.Unix(Noon, 0)}
	want(s.T, s.rowsOf(since), "[[2,2]]")
}

func recordsJoinSamples(s *SampleStore) {
	s.Put("m,node=a v=1", "m,node=b v=2", "m,node=c v=4")
	holds := &store.Relation{
		Columns: []store.RelationColumn{
			{Name: "node", Type: "VARCHAR"},
			{Name: "gpu_seconds", Type: "DECIMAL(38,9)"},
			{Name: "started", Type: "TIMESTAMP"},
		},
		Rows: slices.Values([][]string{
			{"a", "999999999.999999999", "2026-11-30T11:00:00Z"},
			{"b", "1000000000.000000002", ""},
			{"", "", ""},
		}),
	}
	query := store.Query{
		SQL:     "SELECT sum(v), sum(gpu_seconds), min(started) FROM m JOIN holds USING (node)",
		Records: func(string) (*store.Relation, error) { return holds, nil },
	}
	want(s.T, s.rowsOf(query), `[[3,"2000000000.000000001","2026-11-30T11:00:00Z"]]`)
}
