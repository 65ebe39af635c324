//go:build integration

package clickhouse

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/storetest"
)

// forty returns a row for each of 40 series, which are enough that every shard gets some.
func forty(second int64) (rows []sample.Row) {
	for k := range 40 {
		rows = append(rows, sample.Row{
			Table:  "m",
			Time:   (storetest.Noon + second) * 1e9,
			Tags:   []sample.Tag{{Key: "k", Value: fmt.Sprint(k)}},
			Fields: []sample.Field{{Key: "v", Value: sample.IntValue(1)}},
		})
	}
	return rows
}

func write(s *storetest.SampleStore, rows []sample.Row) error {
	_, _, err := s.Write(s.T.Context(), rows)
	return err
}

// soon retries while the cluster is unavailable, as it is while connections are lost or replicas catch up.
func soon(s *storetest.SampleStore, try func() error) {
	s.T.Helper()
	deadline := time.Now().Add(time.Minute)
	err := try()
	for errors.Is(err, store.ErrUnavailable) && time.Now().Before(deadline) {
		time.Sleep(200 * time.Millisecond)
		err = try()
	}
	s.Must(err)
}

const totals = "SELECT count(), sum(v), (SELECT sum(samples) FROM m_hourly) FROM m"

func TestAShardThatIsDownGivesAnErrorAndAResendCountsOnce(t *testing.T) {
	t.Parallel()
	c := chtest.Start(t)
	s := storeAt(t, c.URL()+"&timeout=1s")
	ctx := t.Context()
	all := fleet.AllAccounts()
	soon(s, func() error { return errors.Join(write(s, forty(0)), s.Compact(ctx), write(s, forty(1))) })
	for round, outage := range []struct{ begin, end func() }{
		{func() { c.Kill(1) }, func() { c.Restart(1) }},
		{func() { c.Kill(0) }, func() { c.Restart(0) }},
		{func() { c.Signal(1, syscall.SIGSTOP) }, func() { c.Signal(1, syscall.SIGCONT) }},
	} {
		outage.begin()
		batch := func() error { return write(s, forty(int64(2+round))) }
		_, errQuery := s.Query(ctx, all, store.Query{SQL: totals})
		_, errLogs := s.Logs(ctx, all, store.LogSearch{Limit: 1})
		errScan := s.Scan(ctx, all, store.Scan{Table: "m", To: sample.MaxTime}, func(*sample.Row) error { return nil })
		for i, err := range []error{errQuery, errLogs, errScan, batch(), s.Compact(ctx), s.Drop(ctx, "m")} {
			if !errors.Is(err, store.ErrUnavailable) {
				t.Errorf("outage %d, call %d: %v", round, i, err)
			}
		}
		outage.end()
		soon(s, batch)
		soon(s, batch)
		soon(s, func() error {
			_, err := s.Query(ctx, all, store.Query{SQL: totals})
			return err
		})
		s.Want(totals, fmt.Sprintf("[[%d,%[1]d,%[1]d]]", 40*(3+round)))
	}
	soon(s, func() error { return s.Compact(ctx) })
	s.Want(totals, "[[200,200,200]]")
}

func TestAStoreThatWasOpenedAgainAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	url := chtest.Start(t).URL()
	old := storeAt(t, url)
	old.Must(write(old, forty(0)))
	s := storeAt(t, url)
	for i, err := range []error{
		write(old, forty(1)),
		old.Compact(t.Context()),
		old.Drop(t.Context(), "m"),
		engine(old).Owning().Err(),
	} {
		if err == nil {
			t.Errorf("call %d passed", i)
		}
	}
	s.Must(write(s, forty(1)))
	s.WantAlways(totals, "[[80,80,80]]")
	if engine(s).Identity() != engine(old).Identity() {
		t.Error("the store has another identity")
	}
}

func TestAClusterThatIsNotAsItWasLeftIsRefused(t *testing.T) {
	t.Parallel()
	c := chtest.Start(t)
	url := c.URL()
	s := storeAt(t, url)
	s.Must(write(s, forty(0)))
	refused := func(url, why string) {
		t.Helper()
		_, err := Open(t.Context(), url, store.SampleOptions{})
		if text := fmt.Sprint(err); !strings.Contains(text, why) || strings.Contains(text, chtest.Password) {
			t.Errorf("%v, want %s", err, why)
		}
	}
	refused(c.URLThrough(c.Addresses[0]), "must name each of the 2 hosts")
	refused(strings.Replace(url, "cluster=tally", "cluster=other", 1), `not in a cluster named "other"`)
	refused(strings.Replace(url, "replicated=false", "replicated=true", 1), "that cannot be changed")
	refused(strings.Replace(url, chtest.Password, "wrong", 1), "password")
	refused(url+"&sql_user=default", "readonly=2")

	const markNewer = "INSERT INTO formats SELECT toInt64(99), toInt64(1), toInt64(2), 0"
	s.Must(engine(s).exec(t.Context(), engine(s).all[0], markNewer))
	refused(url, "from a newer gputally")
	s.Must(write(s, forty(1))) // None of those attempts has taken the store over.

	url = c.URL()
	storeAt(t, url)
	c.Wipe(1)
	c.Restart(1)
	refused(url, "restore it")
}

func TestReplicasAnswerForEachOther(t *testing.T) {
	t.Parallel()
	c := chtest.StartWith(t, chtest.Options{Shards: 2, Replicas: 2, ZooKeeper: chtest.StartZooKeeper(t)})
	s := storeAt(t, c.URL())
	soon(s, func() error { return write(s, forty(0)) })
	soon(s, func() error { return s.Compact(t.Context()) })
	soon(s, func() error { return write(s, forty(1)) })
	for _, first := range []int{0, 2} {
		c.Kill(first)
	}
	s.Want(totals, "[[80,80,80]]")
	if err := write(s, forty(2)); !errors.Is(err, store.ErrUnavailable) {
		t.Errorf("a write that not every replica has: %v", err)
	}
	for _, first := range []int{0, 2} {
		c.Restart(first)
	}
	soon(s, func() error { return write(s, forty(2)) })
	s.Put(`m,k=0 new="column"`)
	soon(s, func() error { return s.Compact(t.Context()) })
	c.Kill(0)
	s.Want("SELECT count(), sum(v), count(new) FROM m", "[[120,120,1]]")
}
