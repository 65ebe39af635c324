package recorder

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

var noon = fleet.At(time.Date(2026, 11, 3, 12, 0, 0, 0, time.UTC))

func at(seconds int) fleet.Time { return noon.Add(fleet.Millis(seconds) * fleet.Second) }

// world is some records, and the tables as a store would merge them.
type world struct {
	t *testing.T
	fleet.Records
	book   *pricing.Book
	view   *View
	until  fleet.Time
	values map[string]float64 // by "TABLE TAGS @MINUTE FIELD"
	writes int
}

func newWorld(t *testing.T, prices string) *world {
	w := &world{t: t, values: map[string]float64{}}
	w.price(prices)
	return w
}

func (w *world) price(prices string) {
	book, err := pricing.Parse("book", []byte("prices: ["+prices+"]"), time.UTC)
	if err != nil {
		w.t.Fatal(err)
	}
	w.book = book
}

func (w *world) add(e fleet.Event) {
	w.t.Helper()
	if err := w.Add(e, new(fleet.Interner)); err != nil {
		w.t.Fatal(err)
	}
}

func wire(seconds int) string { return at(seconds).Format(time.UTC) }

func (w *world) node(name string, node fleet.NodeEvent) {
	node.Pools = []string{"p"}
	w.add(fleet.Event{Kind: fleet.KindNode, ID: name, Node: &node})
}

func (w *world) pod(name string, observed int, job fleet.JobEvent) {
	job.Name = name
	job.Namespace = "ml"
	job.Submit = wire(-1)
	w.add(fleet.Event{Kind: fleet.KindJob, ID: name, Observed: wire(observed), Job: &job})
}

func devices(model string, count int) []fleet.DeviceEvent {
	return []fleet.DeviceEvent{{Model: model, Count: strconv.Itoa(count)}}
}

func (w *world) record(minutes int) {
	view := NewView(fleet.Settle(w.Records), w.book, Hardware{}, noon)
	err := view.Rows(w.view, w.until, fleet.Span{From: noon, To: at(60 * minutes)}, func(row *sample.Row) error {
		w.writes++
		for _, field := range row.Fields {
			if field.Key != "qos" && len(row.Tags) > 0 {
				minute := fleet.Time(row.Time/1e6).Sub(noon) / fleet.Minute
				w.values[fmt.Sprintf("%s %s @%d %s", row.Table, row.Tags[0].Value, minute, field.Key)] = field.Float()
			}
		}
		return nil
	})
	if err != nil {
		w.t.Fatal(err)
	}
	w.view = view
	w.until = at(60 * minutes)
}

// want takes NaN for a field that must be left out.
func (w *world) want(row string, fields map[string]float64) {
	w.t.Helper()
	for name, want := range fields {
		got, written := w.values[row+" "+name]
		if written == math.IsNaN(want) || math.Abs(got-want) > 1e-12*want {
			w.t.Errorf("%s %s: %v (written: %v), want %v", row, name, got, written, want)
		}
	}
}

func TestTensorFusionsOwnExamples(t *testing.T) {
	w := newWorld(t, "{model: a100-80gb, cost: 1.89, tflops: 0.0069228, vram_gib: 0.01548}")
	w.node("n", fleet.NodeEvent{GPUs: devices("a100-80gb", 8), Memory: 200 << 30, Disk: 1000 << 30})
	w.pod("w", 60, fleet.JobEvent{
		QoS: "medium", Nodes: "n", GPUs: devices("", 2), Start: wire(0), End: wire(60),
		Claim: &fleet.ClaimEvent{
			TFLOPSRequest: "10",
			TFLOPSLimit:   "20",
			VRAMRequest:   "8589934592",
			VRAMLimit:     "17179869184",
		},
	})
	w.record(2)
	w.want("tf_worker_resources w @0", map[string]float64{
		"raw_cost":         0.00836628,
		"tflops_request":   10,
		"tflops_limit":     20,
		"vram_bytes_limit": 16 << 30,
		"gpu_count":        2,
	})
	w.want("tf_worker_resources w @1", map[string]float64{"raw_cost": math.NaN()})
	w.want("tf_node_resources n @0", map[string]float64{
		"raw_cost":                         0.252,
		"gpu_count":                        8,
		"allocated_tflops":                 20,
		"allocated_tflops_percent":         2000.0 / (8 * 312),
		"allocated_tflops_percent_virtual": 400.0 / (8 * 312),
		"allocated_vram_bytes":             16 << 30,
		"allocated_vram_percent":           2.5,
		"allocated_vram_percent_virtual":   1600.0 / (640 + 100 + 700),
	})
	w.want("tf_node_resources n @1", map[string]float64{
		"raw_cost":               0.252,
		"allocated_tflops":       0,
		"allocated_vram_percent": 0,
	})
}

func TestShortPodsAndWhatIsNotKnown(t *testing.T) {
	w := newWorld(t, "{model: t4, rate: 3.60}")
	w.node("odd", fleet.NodeEvent{GPUs: devices("prototype", 4)})
	w.pod("short", 70, fleet.JobEvent{GPUs: devices("t4", 1), Start: wire(57), End: wire(64)})
	w.pod("unpriced", 70, fleet.JobEvent{Nodes: "odd", GPUs: devices("", 2), Start: wire(0), End: wire(30)})
	w.record(2)
	w.want("tf_worker_resources short @0", map[string]float64{"raw_cost": 0.003, "tflops_request": math.NaN()})
	w.want("tf_worker_resources short @1", map[string]float64{"raw_cost": 0.004})
	w.want("tf_worker_resources unpriced @0", map[string]float64{"raw_cost": math.NaN(), "gpu_count": 2})
	w.want("tf_node_resources odd @0", map[string]float64{
		"raw_cost":                 math.NaN(),
		"allocated_tflops":         math.NaN(),
		"allocated_tflops_percent": 25,
	})
}

func TestPoolCounters(t *testing.T) {
	w := newWorld(t, "{rate: 1}")
	w.node("old", fleet.NodeEvent{GPUs: devices("t4", 1)})
	w.node("spot", fleet.NodeEvent{GPUs: devices("t4", 1), From: wire(70), To: wire(200)})
	w.pod("w", 190, fleet.JobEvent{
		Nodes: "spot", GPUs: devices("", 1), Start: wire(80), End: wire(190),
		History: &fleet.CourseEvent{Reasons: []fleet.ReasonEvent{{Since: wire(10), Code: fleet.Unschedulable}}},
	})
	for range 2 {
		scaleUp := &fleet.PoolEvent{Pool: "p", Change: "scale_up", Time: wire(130)}
		w.add(fleet.Event{Kind: fleet.KindPool, ID: "e1", Pool: scaleUp})
	}
	w.record(4)
	for minute, want := range []counts{{0, 1, 1, 0, 0, 0}, {1, 2, 1, 1, 1, 0}, {1, 2, 1, 1, 2, 0}, {0, 1, 1, 1, 2, 1}} {
		for c, name := range counterNames {
			w.want(fmt.Sprint("tf_system_metrics p @", minute), map[string]float64{name: float64(want[c])})
		}
	}
}

// Pods come late, end earlier than was thought and move, and prices change.
func TestCostsAddUpToTheStatementAfterEveryPass(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 5))
		w := newWorld(t, "{model: m0, rate: 2, cost: 1}")
		for i := range 3 {
			gpus := devices(fmt.Sprint("m", i%2), 8)
			w.node(fmt.Sprint("n", i), fleet.NodeEvent{GPUs: gpus, From: wire(random.IntN(200))})
		}
		starts := random.Perm(600)[:8]
		for minutes := 1; minutes < 12; minutes += 1 + random.IntN(2) {
			for i := range random.IntN(5) {
				id := random.IntN(len(starts))
				job := fleet.JobEvent{
					Nodes: []string{"n0", "n1", "n[0-2]"}[random.IntN(3)],
					GPUs:  devices("", 1+random.IntN(4)),
					Start: wire(starts[id]),
				}
				if random.IntN(3) > 0 {
					job.End = wire(starts[id] + 1 + random.IntN(200))
				}
				w.pod(fmt.Sprint("w", id), 1000+10*minutes+i, job)
			}
			if random.IntN(4) == 0 {
				w.price(fmt.Sprintf("{model: m%d, rate: 2, cost: 1}, {from: %s, rate: 3.01, cost: 0.7}",
					random.IntN(2), wire(random.IntN(600))))
			}
			w.record(minutes)
			w.checkAgainstStatement(seed)
		}
		before := w.writes
		w.record(int(w.until.Sub(noon) / fleet.Minute))
		if w.writes != before {
			t.Fatalf("seed %d: %d rows were written with no news", seed, w.writes-before)
		}
	}
}

func (w *world) checkAgainstStatement(seed uint64) {
	query := ledger.NewQuery()
	query.Prices = w.book
	query.Zone = time.UTC
	query.Window = fleet.Span{From: noon, To: w.until}
	s, err := ledger.Draw(fleet.Settle(w.Records), query)
	if err != nil {
		w.t.Fatal(err)
	}
	for table, check := range map[string]struct {
		total  *string
		within float64
	}{
		"tf_worker_resources": {s.Total.CostPrecise, 1e-12},
		"tf_node_resources":   {s.Total.HardwareCost, 0.0101},
	} {
		var got, want float64
		for key, value := range w.values {
			if strings.HasPrefix(key, table) && strings.HasSuffix(key, "raw_cost") {
				got += value
			}
		}
		if check.total != nil {
			want, _ = strconv.ParseFloat(*check.total, 64)
		}
		if math.Abs(got-want) > check.within {
			w.t.Fatalf("seed %d, up to %s: %s has %v, and the statement %v",
				seed, w.until.Format(time.UTC), table, got, want)
		}
	}
}
