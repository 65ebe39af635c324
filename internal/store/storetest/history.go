package storetest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// History is a random series of writes to the table m, some of them late, with restarts and an engine's own
// maintenance in between.
type History struct {
	Seed              uint64
	Steps, CheckEvery int
	// Flush moves rows out of the journal, and Chores does the background work that is due.
	Flush, Chores func(*SampleStore)
}

// Play runs the history, and checks that the table and its roll-up agree with a simple model in a map.
func (h History) Play(s *SampleStore) {
	random := rand.New(rand.NewPCG(h.Seed, 3))
	m := model{}
	s.Put("m,t0=0,t1=0 f0=0,f1=0,f2=0 0") // This row of 1970 creates all the columns.
	s.Retain("m", 24*365)
	for step := range h.Steps {
		var lines []string
		for range 1 + random.IntN(20) {
			lines = append(lines, m.addRandomRow(random, int(s.Seconds.Load())))
		}
		s.Put(lines...)
		h.disturb(s, random)
		if step == h.Steps*7/12 {
			s.Must(s.Compact(s.T.Context()))
		}
		if (step+1)%h.CheckEvery == 0 {
			m.check(s)
		}
	}
}

func (h History) disturb(s *SampleStore, random *rand.Rand) {
	switch random.IntN(12) {
	case 0, 1, 2, 3, 4:
		h.Flush(s)
	case 5, 6:
		s.Seconds.Add(rowSpacing * random.Int64N(30))
		h.Chores(s)
	case 7:
		s.Reopen()
	}
}

// rowSpacing is the seconds between the times that rows can have.
const rowSpacing = 600

// model is the table m as a map. A row has the fields f0, f1 and f2, of which nil ones were never written.
type model map[modelKey][3]*int

// modelKey has the tags t0 and t1, of which 0 is a missing one, and a time in seconds.
type modelKey struct{ t0, t1, time int }

func compareKeys(a, b modelKey) int {
	return cmp.Or(cmp.Compare(a.t0, b.t0), cmp.Compare(a.t1, b.t1), cmp.Compare(a.time, b.time))
}

// json returns the key as the first cells of a result row.
func (k modelKey) json() string {
	return fmt.Sprintf(`"%d","%d",%q`, k.t0, k.t1, time.Unix(int64(k.time), 0).UTC().Format(time.RFC3339))
}

// addRandomRow writes some fields of a row that is minutes, hours or days old, and returns its line.
func (m model) addRandomRow(random *rand.Rand, now int) string {
	maxAge := []int{3, 40, 400}[random.IntN(3)]
	var key modelKey
	key.time = now - random.IntN(maxAge)*rowSpacing
	key.t0 = random.IntN(3)
	key.t1 = random.IntN(2)
	series := "m"
	for i, tag := range []int{key.t0, key.t1} {
		if tag > 0 {
			series += fmt.Sprintf(",t%d=%d", i, tag)
		}
	}

	row := m[key]
	var fields []string
	for _, field := range random.Perm(3)[:1+random.IntN(3)] {
		value := random.IntN(100)
		row[field] = &value
		fields = append(fields, fmt.Sprintf("f%d=%d", field, value))
	}
	m[key] = row
	return fmt.Sprint(series, " ", strings.Join(fields, ","), " ", key.time)
}

func (m model) check(s *SampleStore) {
	const (
		selectKey = "SELECT coalesce(t0, '0') AS a, coalesce(t1, '0') AS b, ts, "
		inOrder   = " WHERE ts > TIMESTAMP '1980-01-01 00:00:00' ORDER BY a, b, ts"
	)
	s.Want(selectKey+"f0, f1, f2 FROM m"+inOrder, m.rawRows())
	s.Want(selectKey+"samples, f0_count, coalesce(f0_sum, 0), f0_last FROM m_hourly"+inOrder, m.hourlyRows())
}

func (m model) rawRows() string {
	var rows []string
	for _, key := range slices.SortedFunc(maps.Keys(m), compareKeys) {
		row := m[key]
		rows = append(rows, jsonList([]string{key.json(), jsonInt(row[0]), jsonInt(row[1]), jsonInt(row[2])}))
	}
	return jsonList(rows)
}

// hourlyRows returns the roll-up of the field f0.
func (m model) hourlyRows() string {
	type stats struct {
		rows, count, sum int
		last             *int
	}
	hours := map[modelKey]stats{}
	for _, key := range slices.SortedFunc(maps.Keys(m), compareKeys) {
		hour := key
		hour.time -= key.time % secondsPerHour
		total := hours[hour]
		total.rows++
		value := m[key][0]
		if value != nil {
			total.count++
			total.sum += *value
			total.last = value
		}
		hours[hour] = total
	}

	var rows []string
	for _, hour := range slices.SortedFunc(maps.Keys(hours), compareKeys) {
		t := hours[hour]
		rows = append(rows, fmt.Sprintf("[%s,%d,%d,%d,%s]", hour.json(), t.rows, t.count, t.sum, jsonInt(t.last)))
	}
	return jsonList(rows)
}

func jsonInt(value *int) string {
	if value == nil {
		return "null"
	}
	return strconv.Itoa(*value)
}
