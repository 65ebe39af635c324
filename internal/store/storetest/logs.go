package storetest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/store"
)

func logLines(pod string, messages ...string) []string {
	var lines []string
	for _, message := range messages {
		lines = append(lines, fmt.Sprintf(`tf_system_log,pod=%s message="%s"`, pod, message))
	}
	return lines
}

func logSearch(s *SampleStore) {
	lines := logLines("a",
		"CUDA Error: out of memory", "terrors abound", "NCCL_ERROR 100%", "ÉCHEC du nœud", "显存不足了", "it's (a+b)")
	s.Put(lines...)
	s.compact()
	s.Put(lines...)
	s.Seconds.Add(1)
	s.Put(logLines("b", "error again")...)
	s.WantAlways("SELECT count(*) FROM tf_system_log", "[[7]]")

	oddSources := &store.LogSources{
		Namespaces: []string{"it's"},
		Pods:       []store.LogPod{{Name: "b"}, {Name: `c\`}, {Namespace: "other", Name: "a"}},
	}
	for _, c := range []struct {
		search store.LogSearch
		want   string
	}{
		{store.LogSearch{Words: []string{"ERROR"}}, "CUDA Error: out of memory|NCCL_ERROR 100%|error again"},
		{store.LogSearch{Words: []string{"memory", "error"}}, "CUDA Error: out of memory"},
		{store.LogSearch{Words: []string{"terror"}}, ""},
		{store.LogSearch{Words: []string{"terror*"}}, "terrors abound"},
		{store.LogSearch{Words: []string{"échec"}}, "ÉCHEC du nœud"},
		{store.LogSearch{Words: []string{"不足"}}, "显存不足了"},
		{store.LogSearch{Words: []string{"%"}}, "NCCL_ERROR 100%"},
		{store.LogSearch{Words: []string{"it's", "(a+b)"}}, "it's (a+b)"},
		{store.LogSearch{Equal: map[string]string{"pod": "b"}}, "error again"},
		{store.LogSearch{Equal: map[string]string{"pod": "' OR true --"}}, ""},
		{store.LogSearch{From: time.Unix(Noon+1, 0)}, "error again"},
		{store.LogSearch{Only: &store.LogSources{}}, ""},
		{store.LogSearch{Only: oddSources}, "error again"},
		{store.LogSearch{Job: &store.LogJob{IDs: []string{"b"}}}, "error again"},
		{store.LogSearch{Job: &store.LogJob{Pods: []store.LogPod{{Name: "b"}}}}, "error again"},
		{store.LogSearch{Words: []string{"error"}, Skip: 1, Limit: 1}, "NCCL_ERROR 100%"},
		{store.LogSearch{Words: []string{"error"}, To: time.Unix(Noon+1, 0), Limit: 1}, "NCCL_ERROR 100%"},
	} {
		c.search.Limit = cmp.Or(c.search.Limit, 10)
		got, _ := s.Search(c.search)
		if got != c.want {
			s.T.Errorf("%+v found %q, want %q", c.search, got, c.want)
		}
	}
}

func logsNameAJob(s *SampleStore) {
	others := []string{"step 100", "job 1000", "JobId=100_2", "cronjob 100"}
	own := []string{"*** JOB 100 ON gpu01 CANCELLED", "oom_kill event in StepId=100.0", "_job_complete: JobId=100 done"}
	for _, message := range slices.Concat(others, own) {
		s.Put(fmt.Sprintf(`tf_system_log,component=slurmd message="%s"`, message))
	}
	s.Put(logLines("other", "job 100 of 250")...) // A pod's line is that pod's, whatever it mentions.
	got, _ := s.Search(store.LogSearch{Job: &store.LogJob{IDs: []string{"100"}}, Limit: 10})
	want(s.T, got, strings.Join(own, "|"))
}

func logsAreFollowed(s *SampleStore) {
	_, position := s.Search(store.LogSearch{Limit: 2})
	follow := func(want string) {
		s.T.Helper()
		got, next := s.Search(store.LogSearch{After: &position, Limit: 2})
		if got != want {
			s.T.Fatalf("followed %q, want %q", got, want)
		}
		position = next
	}
	follow("")
	s.Put(logLines("a", "z", "y", "x")...)
	follow("z|y")
	s.compact()
	s.Reopen()
	s.Seconds.Add(-60) // A line that arrives late is new all the same.
	s.Put(logLines("a", "w")...)
	follow("x|w")
	follow("")
}
