package activity

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// Rules say what idle is: under Below percent busy, for After or longer.
type Rules struct {
	Below float64
	After fleet.Millis
}

// DefaultRules are what holds unless it is configured.
var DefaultRules = Rules{Below: 5, After: 5 * fleet.Minute}

// MinAfter is the least Rules.After. Shorter lulls are kept as busy time, which
// bounds the runs of an hour.
const MinAfter = fleet.Minute

// Collector gathers the samples of some node-hours, in any order.
type Collector struct {
	wanted map[NodeHour]bool
	nodes  map[string]map[seriesKey]*series
	// Points counts what it holds, at 24 bytes each.
	Points int

	holders []string
	numbers map[string]int32
}

type seriesKey struct {
	origin
	Key
}

// series has a list for each quantity, since a shipper may time each differently.
type series struct {
	model, profile string
	points         [period][]point
	// seen has the moments at which only its instances tell that a GPU is there.
	seen   []point
	sorted bool
}

type point struct {
	time    fleet.Time
	value   float32 // NaN if not known
	period  int32   // ms; 0 if not stated
	holders int32
	lost    bool
	// ofPod is set if it may be only one pod's part of a shared device.
	ofPod bool
}

// NewCollector returns one that ignores the samples of other hours.
func NewCollector(hours []NodeHour) *Collector {
	c := &Collector{wanted: map[NodeHour]bool{}, nodes: map[string]map[seriesKey]*series{}, holders: []string{""}, numbers: map[string]int32{"": 0}}
	for _, hour := range hours {
		c.wanted[hour], c.nodes[hour.Node] = true, map[seriesKey]*series{}
	}
	return c
}

// Series returns which of a table's are of its nodes.
func (c *Collector) Series(table string) func([]sample.Tag) bool {
	t := tables[table]
	return func(tags []sample.Tag) bool { return c.nodes[t.nodeIn(tags)] != nil }
}

// Add takes any row. Of two with the same tags and time, the later wins.
func (c *Collector) Add(row *sample.Row) {
	t, known := tables[row.Table]
	if !known {
		return
	}
	node, at := t.nodeOf(row), timeOf(row)
	var r reading
	if !c.wanted[NodeHour{node, HourOf(at)}] && !c.wanted[NodeHour{node, HourOf(at.Add(Reach))}] || !t.read(row, &r) {
		return
	}
	p := point{time: at, value: float32(math.NaN()), lost: r.values[lost] == 1}
	if stated := r.values[period]; stated >= 1 {
		p.period = int32(min(stated, float64(maxPeriod)))
	}
	if r.Instance != "" {
		card := c.seriesOf(&r, Key{UUID: r.UUID})
		card.seen, c.Points = append(card.seen, p), c.Points+1
	}
	s := c.seriesOf(&r, r.Key)
	p.holders = c.number(r.holders)
	p.ofPod = r.ofPod
	if r.origin != dcgmTables && !r.has(busy) { // one row tells all there is
		r.given, r.values[busy] = r.given&^(1<<engineBusy)|1<<busy, r.values[engineBusy]
	}
	if p.period > 0 {
		r.given |= 1 << power // so that the last reading does not speak for one that is missing
	}
	for q := range period {
		if r.has(q) && (q != engineBusy || r.origin == dcgmTables) {
			p.value = float32(r.values[q])
			s.points[q], c.Points = append(s.points[q], p), c.Points+1
		}
	}
}

func (c *Collector) seriesOf(r *reading, key Key) *series {
	s := c.nodes[r.node][seriesKey{r.origin, key}]
	if s == nil {
		s = new(series)
		c.nodes[r.node][seriesKey{r.origin, key.clone()}] = s
	}
	if r.model > s.model {
		s.model = strings.Clone(r.model)
	}
	if key.Instance != "" && r.profile > s.profile {
		s.profile = strings.Clone(r.profile)
	}
	return s
}

func (c *Collector) number(holders string) int32 {
	number, known := c.numbers[holders]
	if !known {
		number, holders = int32(len(c.holders)), strings.Clone(holders)
		c.numbers[holders], c.holders = number, append(c.holders, holders)
	}
	return number
}

func labels(holders string) []string {
	return strings.FieldsFunc(holders, func(r rune) bool { return r == ',' })
}

func union(a, b string) string {
	if a == b || a == "" || b == "" {
		return cmp.Or(a, b)
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(labels(a+","+b)))), ",")
}

// tidy sorts points, and makes one of those of one time. A shared card's are there
// once for each holder, and one with no holder is the whole card's.
func (c *Collector) tidy(points []point) []point {
	slices.SortStableFunc(points, func(a, b point) int { return cmp.Compare(a.time, b.time) })
	kept := points[:0]
	for _, p := range points {
		if n := len(kept) - 1; n >= 0 && kept[n].time == p.time {
			earlier := kept[n]
			kept = kept[:n]
			earlierIsWhole := p.ofPod && !earlier.ofPod && !math.IsNaN(float64(earlier.value))
			if earlierIsWhole || math.IsNaN(float64(p.value)) {
				p.value = earlier.value
				p.ofPod = earlier.ofPod
			}
			p.period, p.holders = cmp.Or(p.period, earlier.period), c.number(union(c.holders[earlier.holders], c.holders[p.holders]))
		}
		kept = append(kept, p)
	}
	return kept
}

// Reduce returns an hour's activity, and the faults that only an Xid gauge tells of.
func (c *Collector) Reduce(at NodeHour, below float64) (Hour, []fleet.Fault) {
	hour, all := Hour{NodeHour: at}, c.nodes[at.Node]
	var faults []fleet.Fault
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b seriesKey) int { return cmp.Or(cmp.Compare(a.origin, b.origin), a.compare(b.Key)) }) {
		s := all[key]
		if !s.sorted {
			for q := range s.points {
				s.points[q] = c.tidy(s.points[q])
			}
			if s.seen, s.sorted = c.tidy(s.seen), true; key.origin == tensorFusionTable {
				s.dropCopies(all[seriesKey{ownTables, key.Key}])
			}
		}
		if runs := c.runs(s, at.Span(), below); len(runs) > 0 {
			hour.Devices.Underlay(Devices{{key.Key, s.model, s.profile, runs}})
		}
		faults = append(faults, c.xidChanges(at, key.UUID, bearingOn(s.points[lastXid], at.Span()))...)
	}
	return hour, faults
}

func find(points []point, at fleet.Time) (int, bool) {
	return slices.BinarySearchFunc(points, at, func(p point, t fleet.Time) int { return cmp.Compare(p.time, t) })
}

// dropCopies leaves out the rows of tf_gpu_usage that we made of our own. They state no
// period and no holders, and could speak for longer than their originals.
func (s *series) dropCopies(own *series) {
	if own != nil {
		s.points[busy] = slices.DeleteFunc(s.points[busy], func(p point) bool {
			_, isCopy := find(own.points[busy], p.time)
			return isCopy
		})
	}
}

func bearingOn(points []point, span fleet.Span) []point {
	first, _ := find(points, span.From.Add(-Reach))
	end, _ := find(points, span.To)
	return points[first:end]
}

// spoken yields the time that each point speaks for. Where the period is not stated
// it is the median gap, so a point that is all alone speaks for none.
func spoken(points []point, bounds fleet.Span, yield func(point, fleet.Span)) {
	var usual fleet.Millis
	if len(points) > 1 && slices.ContainsFunc(points, func(p point) bool { return p.period == 0 }) {
		gaps := make([]fleet.Millis, len(points)-1)
		for i := range gaps {
			gaps[i] = points[i+1].time.Sub(points[i].time)
		}
		slices.Sort(gaps)
		usual = min(gaps[(len(gaps)-1)/2], maxPeriod)
	}
	for i, p := range points {
		span := fleet.Span{From: p.time, To: p.time.Add(periodsSpoken * cmp.Or(fleet.Millis(p.period), usual))}
		if i+1 < len(points) {
			span.To = min(span.To, points[i+1].time)
		}
		if span = span.Clip(bounds); !span.Empty() {
			yield(p, span)
		}
	}
}

func (c *Collector) runs(s *series, hour fleet.Span, below float64) (runs []Run) {
	for i, points := range [][]point{s.points[busy], s.points[engineBusy], s.points[power], s.seen} {
		var found []Run
		spoken(bearingOn(points, hour), hour, func(p point, span fleet.Span) {
			run := Run{Span: span, Watched: p.period > 0, Holders: c.holders[p.holders], Energy: NoEnergy}
			if value := float64(p.value); p.lost {
				run.State = Lost
			} else if quantity(i) < power && !math.IsNaN(value) {
				if run.State, run.Work = Busy, int64(math.Round(value*float64(span.Length()))); value < below {
					run.State = Quiet
				}
			}
			found = extend(found, run)
		})
		runs = overlay(runs, found)
	}
	runs = withoutLulls(runs)
	during(runs, s.points[power], hour, func(r *Run, watts float64, length fleet.Millis) {
		r.Energy = AddEnergy(r.Energy, int64(math.Round(watts*float64(length))))
	})
	during(runs, s.points[memoryUsed], hour, func(r *Run, bytes float64, _ fleet.Millis) {
		r.Memory = max(r.Memory, int64(math.Ceil(bytes/(1<<20))), 1)
	})
	return runs
}

// during visits each run with each reading that speaks for some of it.
func during(runs []Run, points []point, hour fleet.Span, visit func(_ *Run, value float64, length fleet.Millis)) {
	spoken(bearingOn(points, hour), hour, func(p point, span fleet.Span) {
		for len(runs) > 0 && runs[0].To <= span.From {
			runs = runs[1:]
		}
		for i := 0; i < len(runs) && runs[i].From < span.To && !math.IsNaN(float64(p.value)); i++ {
			visit(&runs[i], float64(p.value), runs[i].Clip(span).Length())
		}
	})
}

func withoutLulls(runs []Run) (kept []Run) {
	for i, r := range runs {
		if r.State == Quiet && r.Length() < MinAfter && i > 0 && i+1 < len(runs) &&
			runs[i-1].State == Busy && runs[i+1].State == Busy && runs[i-1].continues(&r) && r.continues(&runs[i+1]) {
			r.State = Busy
		}
		kept = extend(kept, r)
	}
	return kept
}

// xidChanges heeds only a change. The gauge keeps the last code for good, so its
// value alone says nothing of when.
func (c *Collector) xidChanges(at NodeHour, uuid string, points []point) (faults []fleet.Fault) {
	for i := 1; i < len(points); i++ {
		before, p := points[i-1], points[i]
		if p.value > 0 && before.value >= 0 && p.value != before.value && p.time >= at.Hour && p.time.Sub(before.time) <= Reach {
			facts := device.XidFault(int(p.value), "dcgm-exporter's last Xid changed").Facts(at.Node)
			facts.UUID, facts.Holders = uuid, labels(c.holders[before.holders])
			faults = append(faults, fleet.Fault{FaultFacts: facts, ID: fmt.Sprintf("%s/%s/%d", at.Node, uuid, p.time), Start: p.time, End: p.time, Observed: p.time})
		}
	}
	return faults
}
