package lifecycle_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/gputally/gputally/lifecycle"
)

var noon = time.Date(2026, 11, 3, 12, 0, 0, 0, time.UTC)

func at(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }

func keys(m *lifecycle.Manager) (all string) {
	for _, t := range m.Timelines() {
		all += t.Key
	}
	return all
}

func ExampleManager() {
	jobs := lifecycle.NewManager(lifecycle.Options{})
	start := time.Now()
	jobs.Record("job-1", lifecycle.T6, start.Add(90*time.Second), nil)
	jobs.Record("job-1", lifecycle.T5, start, lifecycle.Labels{lifecycle.QueueName: "research"})

	fmt.Println(jobs.Duration("job-1", lifecycle.Pending))
	fmt.Println(jobs.Duration("job-1", lifecycle.Enqueue))
	fmt.Println(lifecycle.Creating, jobs.Count(lifecycle.Creating))
	// Output:
	// 1m30s true
	// 0s false
	// 6-Creating 1
}

func TestOnlyFinishedJobsExpire(t *testing.T) {
	now := noon
	m := lifecycle.NewManager(lifecycle.Options{Now: func() time.Time { return now }})
	m.Record("a", lifecycle.T7, noon, nil)
	m.Record("b", lifecycle.T8, noon, nil)
	now = at(3599)
	if keys(m) != "ab" {
		t.Error(keys(m))
	}
	m.Record("b", lifecycle.T8, now, nil)
	now = at(3600)
	if keys(m) != "a" {
		t.Error(keys(m))
	}
	now = at(30 * 86400)
	if d, known := m.Duration("a", lifecycle.Running); !known || d != 30*24*time.Hour {
		t.Error(d, known)
	}
	m.Forget("a")
	if keys(m) != "" || m.Count(lifecycle.Running) != 0 {
		t.Error("it was not forgotten")
	}
}

func TestAFullManagerDropsFinishedJobsFirst(t *testing.T) {
	m := lifecycle.NewManager(lifecycle.Options{MaxJobs: 3})
	for _, step := range []struct {
		key   string
		point lifecycle.Point
		want  string
	}{
		{"a", lifecycle.T1, "a"}, {"b", lifecycle.T1, "ab"}, {"c", lifecycle.T8, "abc"}, {"d", lifecycle.T1, "abd"},
		{"a", lifecycle.T2, "abd"}, {"e", lifecycle.T1, "ade"}, {"f", 0, "ade"}, {"f", 9, "ade"},
	} {
		m.Record(step.key, step.point, noon, nil)
		if keys(m) != step.want {
			t.Errorf("after %v: %s", step, keys(m))
		}
	}
}

func TestLabelsAreCopied(t *testing.T) {
	m, given := lifecycle.NewManager(lifecycle.Options{}), lifecycle.Labels{"a": "1"}
	m.Record("job", lifecycle.T1, noon, given)
	m.Record("job", lifecycle.T2, noon, lifecycle.Labels{"b": "2"})
	taken, _ := m.Labels("job")
	given["a"], taken["b"] = "changed", "changed"
	if labels, known := m.Labels("job"); !known || fmt.Sprint(labels) != "map[a:1 b:2]" {
		t.Error(labels, known)
	}
	if _, known := m.Labels("other"); known {
		t.Error("a job that was never recorded is known")
	}
}

func TestPointsInAnyOrderFromSkewedClocks(t *testing.T) {
	type record struct {
		job, seconds int
		point        lifecycle.Point
	}
	const jobs = 300
	random, options := rand.New(rand.NewPCG(5, 1)), lifecycle.Options{Now: func() time.Time { return at(50) }}
	records := make([]record, 6*jobs)
	orderly, jumbled := lifecycle.NewManager(options), lifecycle.NewManager(options)
	for i := range records {
		point := 1 + random.IntN(8)
		records[i] = record{i % jobs, 10*point + random.IntN(60) - 30, lifecycle.Point(point)}
		orderly.Record(strconv.Itoa(i%jobs), records[i].point, at(records[i].seconds), nil)
	}
	var writers sync.WaitGroup
	for range 3 {
		order := random.Perm(len(records))
		writers.Go(func() {
			for _, i := range order {
				jumbled.Record(strconv.Itoa(records[i].job), records[i].point, at(records[i].seconds), nil)
			}
		})
	}
	writers.Wait()

	counts := map[lifecycle.Status]int{}
	for _, line := range orderly.Timelines() {
		current, underWay := line.Status()
		if underWay {
			counts[current]++
		}
		for status := lifecycle.DBInserting; status <= lifecycle.Running; status++ {
			from, to := status.Points()
			_, begun := jumbled.Time(line.Key, from)
			_, ended := jumbled.Time(line.Key, to)
			want, _ := line.Duration(status, at(50))
			if got, known := jumbled.Duration(line.Key, status); got != want || got < 0 || known != (begun && (ended || status == current)) {
				t.Fatalf("job %s, %s: %s %v, want %s", line.Key, status, got, known, want)
			}
		}
	}
	for status := lifecycle.DBInserting; status <= lifecycle.Running; status++ {
		if jumbled.Count(status) != counts[status] {
			t.Errorf("%s: %d, want %d", status, jumbled.Count(status), counts[status])
		}
	}
}
