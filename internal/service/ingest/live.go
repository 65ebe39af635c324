package ingest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/bus"
	"github.com/gputally/gputally/probe"
)

const (
	// Tables and series leave the snapshot when nothing is written to them for this long.
	liveFor = 10 * time.Minute
	// maxLiveBytes bounds the rows that are kept for it.
	maxLiveBytes = 32 << 20
	// messageWeight makes messages of about 50 KiB.
	messageWeight = 160 << 10
)

// Live puts stored rows on the bus, and keeps the latest for the snapshot.
type Live struct {
	bus  *bus.Bus
	now  func() time.Time
	seed maphash.Seed

	mutex  sync.Mutex
	tables map[string]*liveTable
	bytes  int
	swept  time.Time
}

type liveTable struct {
	rows    int64
	written time.Time
	// bySeries is set for the standard tables of metrics, and the probes. The others keep one row.
	bySeries bool
	latest   map[uint64]*liveRow
}

type liveRow struct {
	packed  []byte
	time    int64
	written time.Time
}

func newLive(events *bus.Bus, now func() time.Time) *Live {
	return &Live{bus: events, now: now, seed: maphash.MakeSeed(), tables: map[string]*liveTable{}}
}

func (l *Live) add(rows []sample.Row) {
	byTable := map[string][]*sample.Row{}
	for i := range rows {
		byTable[rows[i].Table] = append(byTable[rows[i].Table], &rows[i])
	}
	for table, rows := range byTable {
		l.keep(table, rows)
		l.publish(table, rows)
	}
}

func (l *Live) keep(table string, rows []*sample.Row) {
	now := l.now()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.sweep(now)
	t := l.tables[table]
	if t == nil {
		t = &liveTable{bySeries: sample.IsStandard(table) && table != sample.LogTable || table == probe.Table, latest: map[uint64]*liveRow{}}
		l.tables[strings.Clone(table)] = t
	}
	t.rows, t.written = t.rows+int64(len(rows)), now
	for _, row := range slices.Backward(rows) {
		var series uint64
		if t.bySeries {
			series = row.SeriesDigest(l.seed)
		}
		kept := t.latest[series]
		if kept == nil && l.bytes < maxLiveBytes {
			kept = &liveRow{time: sample.MinTime}
			t.latest[series] = kept
		}
		// Going backwards, a row of the same time and write is an earlier one.
		if kept != nil && (row.Time > kept.time || row.Time == kept.time && !kept.written.Equal(now)) {
			packer := sample.Packer{Bytes: kept.packed[:0]}
			packer.Add(row)
			if grown := cap(packer.Bytes) - cap(kept.packed); grown == 0 || l.bytes < maxLiveBytes {
				l.bytes += grown
				*kept = liveRow{packer.Bytes, row.Time, now}
			}
		}
	}
}

func (l *Live) sweep(now time.Time) {
	if now.Sub(l.swept) < liveFor/10 {
		return
	}
	l.swept, l.bytes = now, 0
	maps.DeleteFunc(l.tables, func(_ string, t *liveTable) bool {
		maps.DeleteFunc(t.latest, func(_ uint64, r *liveRow) bool { return now.Sub(r.written) > liveFor })
		for _, r := range t.latest {
			l.bytes += cap(r.packed)
		}
		return now.Sub(t.written) > liveFor
	})
}

// asJSON spells rows as the JSON encoder does, which leaves out infinities.
func asJSON(rows ...*sample.Row) []json.RawMessage {
	e, _ := encode.New(encode.JSON) // the name is its own
	for _, row := range rows {
		row.Encode(e)
	}
	list := []json.RawMessage{}
	for line := range bytes.Lines(e.Bytes()) {
		list = append(list, bytes.TrimSpace(line))
	}
	return list
}

func (l *Live) publish(table string, rows []*sample.Row) {
	kind := "samples"
	if table == sample.LogTable {
		kind = "logs"
	}
	if !l.bus.Wanted(kind, table) {
		return
	}
	for table = strings.Clone(table); len(rows) > 0; {
		n := 0
		for weight := 0; n < len(rows) && weight < messageWeight; n++ {
			weight += rows[n].Weight()
		}
		message, _ := json.Marshal(struct { // all of it is JSON already, or plain
			Kind  string            `json:"kind"`
			Table string            `json:"table"`
			Rows  []json.RawMessage `json:"rows"`
		}{kind, table, asJSON(rows[:n]...)})
		l.bus.Publish(message, kind, table)
		rows = rows[n:]
	}
}

// LiveTable is a table that is being written to. Its JSON is public.
type LiveTable struct {
	Name      string            `json:"name"`
	Rows      int64             `json:"rows" doc:"Written since it last became live."`
	LastWrite time.Time         `json:"last_write"`
	Latest    []json.RawMessage `json:"latest" doc:"The newest row of each series of gpu_probes or a standard table of metrics, or one row of another table."`
}

// Tables returns those that were written to lately, by name: some, or else all.
func (l *Live) Tables(only ...string) []LiveTable {
	l.mutex.Lock()
	l.sweep(l.now())
	tables, packed := []LiveTable{}, map[string][]string{}
	for name, t := range l.tables {
		if len(only) > 0 && !slices.Contains(only, name) {
			continue
		}
		tables = append(tables, LiveTable{Name: name, Rows: t.rows, LastWrite: t.written.UTC()})
		for _, r := range t.latest {
			packed[name] = append(packed[name], string(r.packed))
		}
	}
	l.mutex.Unlock()
	for i := range tables {
		var rows []*sample.Row
		for _, text := range packed[tables[i].Name] {
			if row, from := new(sample.Row), sample.Unpack(text); from.Next(row) == nil {
				rows = append(rows, row)
			}
		}
		tables[i].Latest = asJSON(rows...)
		slices.SortFunc(tables[i].Latest, func(a, b json.RawMessage) int { return bytes.Compare(a, b) })
	}
	slices.SortFunc(tables, func(a, b LiveTable) int { return cmp.Compare(a.Name, b.Name) })
	return tables
}
