//go:build cgo

package columnar

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/storetest"
)

const oddName = "odd=name?[*]'"

func opener(queryLimits store.QueryLimits) storetest.OpenSamples {
	return func(t *testing.T, dir string, now func() time.Time, limits sample.Limits) store.Samples {
		t.Helper()
		s, err := Open(t.Context(), filepath.Join(dir, oddName), Options{limits, queryLimits, now, slog.New(slog.NewTextHandler(t.Output(), nil))})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
}

func newStore(t *testing.T) *storetest.SampleStore {
	t.Parallel()
	return storetest.NewSampleStore(t, opener(store.QueryLimits{Time: 5 * time.Minute}), sample.Limits{}) // the race detector is slow
}

func engine(s *storetest.SampleStore) *Store { return s.Samples.(*Store) }

func flushTables(s *storetest.SampleStore) {
	for _, t := range engine(s).all() {
		s.Must(engine(s).flushAll(s.T.Context(), t))
	}
}

func doChores(s *storetest.SampleStore) {
	s.Must(engine(s).flushDue(s.T.Context()))
	s.Must(engine(s).compactDue(s.T.Context()))
}

func TestConformance(t *testing.T) { storetest.Samples(t, opener(store.QueryLimits{})) }

// model is a table as a map, by series and time.
type model map[[3]int][3]*int

func (m model) write(random *rand.Rand, clock int) string {
	at := clock - random.IntN([]int{3, 40, 400}[random.IntN(3)])*600
	key := [3]int{random.IntN(3), random.IntN(2), at}
	line, values := "m", m[key]
	for i, tag := range key[:2] {
		if tag > 0 {
			line += fmt.Sprintf(",t%d=%d", i, tag)
		}
	}
	separator := " "
	for _, field := range random.Perm(3)[:1+random.IntN(3)] {
		values[field] = new(random.IntN(100))
		line, separator = line+fmt.Sprintf("%sf%d=%d", separator, field, *values[field]), ","
	}
	m[key] = values
	return fmt.Sprint(line, " ", at)
}

func (m model) answers() (raw, hourly string) {
	spell := func(v *int) string {
		if v == nil {
			return "null"
		}
		return strconv.Itoa(*v)
	}
	var rows, hours []string
	keys := slices.SortedFunc(maps.Keys(m), func(a, b [3]int) int { return slices.Compare(a[:], b[:]) })
	var count, values, sum int
	var last *int
	for i, key := range keys {
		v := m[key]
		rows = append(rows, fmt.Sprintf("[%d,%d,%d,%s,%s,%s]", key[0], key[1], key[2], spell(v[0]), spell(v[1]), spell(v[2])))
		if count++; v[0] != nil {
			values, sum, last = values+1, sum+*v[0], v[0]
		}
		if i+1 == len(keys) || [3]int{keys[i+1][0], keys[i+1][1], keys[i+1][2] / 3600} != [3]int{key[0], key[1], key[2] / 3600} {
			hours = append(hours, fmt.Sprintf("[%d,%d,%d,%d,%d,%d,%s]", key[0], key[1], key[2]/3600*3600, count, values, sum, spell(last)))
			count, values, sum, last = 0, 0, 0, nil
		}
	}
	return "[" + strings.Join(rows, ",") + "]", "[" + strings.Join(hours, ",") + "]"
}

func TestAnyHistoryReadsLikeAMap(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s, random, m := newStore(t), rand.New(rand.NewPCG(seed, 3)), model{}
			s.Put("m,t0=0,t1=0 f0=0,f1=0,f2=0 0")
			if s.Retain("m", 24*365); seed%2 == 0 {
				var wide []string // so that merges take several rounds
				for i := range 450 {
					wide = append(wide, fmt.Sprintf("w%d=\"\"", i))
				}
				s.Put("m " + strings.Join(wide, ",") + " 0")
			}
			for step := range 120 {
				var lines []string
				for range 1 + random.IntN(20) {
					lines = append(lines, m.write(random, int(s.Seconds.Load())))
				}
				switch s.Put(lines...); random.IntN(12) {
				case 0, 1, 2, 3, 4:
					flushTables(s)
				case 5, 6:
					s.Seconds.Add(600 * random.Int64N(30))
					doChores(s)
				case 7:
					s.Reopen()
				}
				if step == 70 {
					s.Must(s.Compact(t.Context()))
				}
				if step%(8+22*int(1-seed%2)) == 7 {
					const key, from = "SELECT coalesce(t0::INT, 0), coalesce(t1::INT, 0), epoch(ts)::INT, ", " WHERE year(ts) > 1970 ORDER BY 1, 2, 3"
					raw, hourly := m.answers()
					s.Want(key+"f0, f1, f2 FROM m"+from, raw)
					s.Want(key+"samples, f0_count, coalesce(f0_sum, 0), f0_last FROM m_hourly"+from, hourly)
				}
			}
		})
	}
}

func TestEveryEncodingReadsBackExactly(t *testing.T) {
	s, random := newStore(t), rand.New(rand.NewPCG(5, 5))
	columns := []func(i int) sample.Value{
		func(i int) sample.Value { return sample.FloatValue(float64(i*37+random.IntN(9)) / 1000) },
		func(int) sample.Value { return sample.FloatValue(float64(random.Int64N(2e14)-1e14) / 1e7) },
		func(int) sample.Value { return sample.FloatValue(random.NormFloat64()) },
		func(int) sample.Value {
			return sample.FloatValue([]float64{1.0 / 3, math.Copysign(0, -1), 5e-324, math.MaxFloat64}[random.IntN(4)])
		},
		func(int) sample.Value { return sample.FloatValue([]float64{0.5, 1e15, 7}[random.IntN(3)]) },
		func(int) sample.Value { return sample.IntValue(int64(random.Uint64())) },
		func(i int) sample.Value { return sample.IntValue(math.MaxInt64 - 2000 + int64(i)) },
		func(i int) sample.Value { return sample.UintValue(1<<63 - 2000 + uint64(i)) },
		func(i int) sample.Value { return sample.UintValue(math.MaxUint64 - uint64(i%3)<<40) },
		func(int) sample.Value { return sample.BoolValue(random.IntN(2) == 0) },
		func(i int) sample.Value { return sample.TextValue(strings.Repeat("é", i%5)) },
	}
	var rows []sample.Row
	var want []string
	for i := range 20_000 {
		row, cells := sample.Row{Table: "m", Time: storetest.Noon*1e9 + int64(i)*1e6}, []any{}
		for c, next := range columns {
			value := next(i)
			if i > 0 && random.IntN(20) == 0 && c > 0 {
				value = sample.Value{}
			} else {
				row.Fields = append(row.Fields, sample.Field{Key: fmt.Sprint("c", c), Value: value})
			}
			cells = append(cells, value.Any())
		}
		rows, want = append(rows, row), append(want, asJSON(cells))
	}
	_, rejected, err := s.Write(t.Context(), rows)
	if s.Must(err); len(rejected) > 0 {
		t.Fatal(rejected[0])
	}
	s.WantAlways("SELECT * EXCLUDE (ts) FROM m ORDER BY ts", "["+strings.Join(want, ",")+"]")
}

func TestManySeriesInOneFile(t *testing.T) {
	s := newStore(t)
	var lines []string
	for i := range 300_000 { // more than a row group, and more tags than a dictionary holds
		lines = append(lines, fmt.Sprintf("m,k=GPU-%036d v=%d", i, i))
	}
	for range 2 {
		s.Put(lines...)
		s.Want("SELECT count(*), count(*) FILTER (k[5:]::INT = v) FROM m", "[[300000,300000]]")
	}
}

func TestBackgroundKeepsFilesFewAndGivesDiskBack(t *testing.T) {
	s := newStore(t)
	for range 3 * 24 * 2 {
		s.Seconds.Add(1800)
		s.Put("m v=1")
		doChores(s)
	}
	files := func() []string {
		names, err := filepath.Glob(filepath.Join(s.Dir, "*", tablesDir, "*", "*"))
		s.Must(err)
		return names
	}
	if n := len(files()); n > 2*3+2*12 || n != s.Usage().Files {
		t.Errorf("three days take %d files, and %d are counted", n, s.Usage().Files)
	}
	s.Want("SELECT count(*) FROM m", "[[144]]")
	s.Seconds.Add(32 * 86400)
	doChores(s)
	if names := files(); len(names) != 4 || slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(name, "hourly") }) {
		t.Errorf("after the retention there are %v", names)
	}
	s.Want("SELECT sum(samples), (SELECT count(*) FROM m) FROM m_hourly", "[[144,0]]")
}

func TestLostCatalogDeletesNothing(t *testing.T) {
	s := newStore(t)
	s.Put("m v=1")
	s.Must(s.Compact(t.Context()))
	dir := t.TempDir()
	s.Must(os.CopyFS(filepath.Join(dir, tablesDir), os.DirFS(engine(s).path(tablesDir))))
	_, err := Open(t.Context(), dir, Options{})
	if files, _ := filepath.Glob(filepath.Join(dir, tablesDir, "*", "*")); !strings.Contains(fmt.Sprint(err), "catalog.db is missing") || len(files) != 2 {
		t.Errorf("%v, with %v left", err, files)
	}
}

// The folder has an expired hour, a settled day, and rows in the journal.
func TestFormat1StillOpens(t *testing.T) {
	s := storetest.NewSampleStore(t, func(t *testing.T, dir string, now func() time.Time, limits sample.Limits) store.Samples {
		if files, _ := os.ReadDir(dir); len(files) == 0 {
			if err := os.CopyFS(filepath.Join(dir, oddName), os.DirFS("testdata/format1")); err != nil {
				t.Fatal(err)
			}
		}
		return opener(store.QueryLimits{})(t, dir, now, limits)
	}, sample.Limits{})
	s.Put(`tf_system_log,pod=p stream="stderr",message="one"`) // its digest is frozen too
	s.Seconds.Add(1000 * 86400)                                // and so is the retention
	s.WantAlways("FROM m", `[["a",5.5,0.25,7,true,"x",1,"2026-11-30T12:00:00Z"]]`)
	s.WantAlways("SELECT ts, v_avg, (SELECT count(*) FROM tf_system_log) FROM m_hourly ORDER BY ts", `[["2026-01-01T00:00:00Z",2,2],["2026-11-30T12:00:00Z",5.5,2]]`)
}
