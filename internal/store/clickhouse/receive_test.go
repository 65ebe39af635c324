//go:build integration

package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/storetest"
)

func embedded(t *testing.T) *storetest.SampleStore {
	open := func(t *testing.T, dir string, now func() time.Time, _ sample.Limits) store.Samples {
		s, err := columnar.Open(t.Context(), dir, store.SampleOptions{Now: now, AtRest: true})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	return storetest.NewSampleStore(t, open, sample.Limits{})
}

// move copies a store to ClickHouse, and is interrupted after some pieces. It returns how many it read.
func move(from *storetest.SampleStore, url string, most int) (read int, _ error) {
	ctx := from.T.Context()
	all, err := from.Samples.(*columnar.Store).Outgoing(ctx)
	from.Must(err)
	for _, t := range all.Tables {
		for i, p := range t.Pieces {
			t.Pieces[i].Read = func(visit func(int64, []sample.Value) error) error {
				read++
				if read > most {
					return errors.Join(p.Read(visit), context.Canceled)
				}
				return p.Read(visit)
			}
		}
	}
	to, err := Open(ctx, url, store.SampleOptions{AtRest: true})
	from.Must(err)
	defer to.Close()
	err = to.Receive(ctx, all, func(store.Piece) {})
	return read, err
}

func testReceive(t *testing.T, url string) {
	const old = storetest.Noon - 100*86400
	from := embedded(t)
	// An hour whose rows expired three times: in part again, and then its rest.
	for _, lines := range [][]string{
		{fmt.Sprint("m,k=a v=1 ", old), fmt.Sprint("m,k=a v=2 ", old+10), fmt.Sprint("m,k=b v=7 ", old+7200)},
		{fmt.Sprint("m,k=a v=9 ", old+10)},
		{fmt.Sprint(`m,k=a v=4,w=1i,s="x" `, old+30)},
	} {
		from.Put(lines...)
		from.Retain("m", 30*24)
	}
	for day := range 3 {
		for k := range 20 {
			const line = `m,k=%d,K=other v=%d.5,w=%[1]di,u=18446744073709551615u,s="é" %[3]d`
			from.Put(fmt.Sprintf(line, k, day, storetest.Noon-day*86400))
		}
	}
	from.Put(`tf_system_log,pod=p message="z"`, `tf_system_log,pod=p message="a"`, "gone v=1")

	if _, err := move(from, url, 3); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	// The server ran again between the tries.
	from.Put("m,k=new v=3")
	from.Must(from.Drop(t.Context(), "gone"))
	if read, err := move(from, url, 100); err != nil || read != 3 {
		t.Fatalf("the second try read %d pieces, of which a day, the roll-up and the log were left: %v", read, err)
	}

	to := storeAt(t, url)
	for _, sql := range []string{
		"SELECT table_name, column_name, data_type FROM information_schema.columns" +
			" ORDER BY table_name, ordinal_position",
		"SELECT * FROM m ORDER BY ts, k, K_1",
		"SELECT * FROM m_hourly ORDER BY ts, k, K_1",
	} {
		to.WantAlways(sql, from.Select(sql))
	}
	to.Want("SELECT samples, v_sum, v_last, w_count FROM m_hourly WHERE k = 'a'", "[[3,7,4,1]]")
	if got, _ := to.Search(store.LogSearch{Limit: 9}); got != "z|a" {
		t.Errorf("the log has %q", got)
	}
	// What is sent again merges with what was moved.
	to.Put("m,k=new v=4", `tf_system_log,pod=p message="z"`)
	to.WantAlways("SELECT count(*), sum(v), (SELECT count(*) FROM tf_system_log) FROM m WHERE k = 'new'", "[[1,4,2]]")
	if _, err := move(from, url, 100); !strings.Contains(fmt.Sprint(err), "would be overwritten") {
		t.Error(err)
	}
}
