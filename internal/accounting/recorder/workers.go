package recorder

import (
	"cmp"
	"math/big"
	"unique"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

type workerKey struct{ worker, workload, pool, namespace string }

// work is a hold at one price. Requests and limits are for each GPU.
type work struct {
	fleet.Span
	sum unique.Handle[workerSum] // a large cluster has few that differ
}

type workerSum struct {
	qos   string
	claim fleet.Claim
	gpus  fleet.Share
	cost  figure // of a minute
	there bool
}

func (w work) Extent() fleet.Span { return w.Span }

func (w work) Within(span fleet.Span) work { return work{span, w.sum} }

func (w work) AddTo(sum *workerSum, part float64) {
	own := w.sum.Value()
	sum.qos, sum.claim, sum.gpus, sum.there = own.qos, own.claim, max(sum.gpus, own.gpus), true
	sum.cost.add(own.cost, part)
}

func workerRow(row *sample.Row, key workerKey, sum, before *workerSum) {
	row.Table = "tf_worker_resources"
	setTags(row, "worker", key.worker, "workload", key.workload, "pool", key.pool, "namespace", key.namespace)
	if sum.qos != "" {
		row.Fields = append(row.Fields, sample.Field{Key: "qos", Value: sample.TextValue(sum.qos)})
	}
	for _, f := range [...]struct {
		name string
		of   func(fleet.Claim) float64
	}{
		{"tflops_request", func(c fleet.Claim) float64 { return float64(c.TFLOPSRequest) / 1e6 }},
		{"tflops_limit", func(c fleet.Claim) float64 { return float64(c.TFLOPSLimit) / 1e6 }},
		{"vram_bytes_request", func(c fleet.Claim) float64 { return float64(c.VRAMRequest) }},
		{"vram_bytes_limit", func(c fleet.Claim) float64 { return float64(c.VRAMLimit) }},
	} {
		setField(row, f.name, figure{f.of(sum.claim), sum.claim != fleet.Claim{}}, figure{known: before.claim != fleet.Claim{}})
	}
	setCount(row, "gpu_count", wholeGPUs(sum.gpus))
	setField(row, "raw_cost", sum.cost, before.cost)
}

func wholeGPUs(share fleet.Share) int64 { return int64((share + fleet.OneGPU - 1) / fleet.OneGPU) }

// perMinute caches what prices come to. The tables' costs are doubles, so this is where
// an exact amount is rounded.
type perMinute map[*big.Rat]figure

func (cache perMinute) of(perHour *big.Rat) figure {
	if _, known := cache[perHour]; !known && perHour != nil {
		value, _ := new(big.Rat).Quo(perHour, big.NewRat(60, 1)).Float64()
		cache[perHour] = figure{value, true}
	}
	return cache[perHour]
}

func (v *View) addCharges(f *fleet.Fleet, book *pricing.Book, hardware Hardware, from fleet.Time) {
	costs, sizes := perMinute{}, hardware.sizer()
	for c := range ledger.Supplies(f, book, from) {
		key := nodeKey{c.Node, c.Pool}
		v.nodes[key] = append(v.nodes[key], supplyOf(c, costs.of(c.PerHour), sizes(c.Model, c.Version), hardware.oversellOf(c.Pool)))
	}
	var previous ledger.Charge
	for c := range ledger.Charges(f, book, from) {
		a := c.Attempt
		key := workerKey{a.Job(), a.Name, c.Pool, a.Namespace}
		if a.Namespace != "" {
			key.worker, key.workload = a.Name, cmp.Or(a.Labels["tensor-fusion.ai/workload"], a.JobName())
		}
		sum := workerSum{qos: a.QoS, claim: a.Claim, gpus: c.Share, cost: costs.of(c.PerHour)}
		// The parts of a hold on many nodes are one worker.
		list := v.workers[key]
		if last := len(list) - 1; a == previous.Attempt && last >= 0 && list[last].Span == c.Span {
			others := list[last].sum.Value()
			sum.cost.add(others.cost, 1)
			sum.gpus, list = sum.gpus+others.gpus, list[:last]
		}
		v.workers[key] = append(list, work{c.Span, unique.Make(sum)})
		if previous = c; c.Version != nil {
			node := nodeKey{c.Version.Name, poolOf(c.Version)}
			v.nodes[node] = append(v.nodes[node], demandOf(c, sizes(c.Model, c.Version)))
		}
	}
}
