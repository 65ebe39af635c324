package ledger

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	// headroom is how much more memory and compute than its peak a job is to get.
	headroom = 1.25
	// leastActive is how long each of its GPUs must have been seen at work.
	leastActive = fleet.Hour
)

// option is something that a job could ask for in place of a GPU.
type option struct {
	name        string
	item        pricing.Item
	tflops, gib float64
	sevenths    int64 // of a slice
}

// fitter caches what is known of models.
type fitter struct {
	models map[string]device.Model
	others []option
}

func (x *audit) model(name string) device.Model {
	f := &x.fitter
	if f.models == nil {
		f.models = map[string]device.Model{}
		for _, m := range x.placer.inventory.machines {
			node := &m.versions[len(m.versions)-1]
			for _, h := range x.placer.supplies(node) {
				listed := func(o option) bool { return o.name == h.model && slices.Equal(o.item.Pools, node.Pools) }
				if h.slice == "" && node.Span().To > x.Window.From && !slices.ContainsFunc(f.others, listed) {
					known := x.model(h.model)
					f.others = append(f.others, option{h.model, pricing.Item{Model: h.model, Pools: node.Pools}, known.TFLOPS, memoryOf(known, node), 0})
				}
			}
		}
	}
	if _, cached := f.models[name]; !cached {
		f.models[name] = device.ModelNamed(name)
	}
	return f.models[name]
}

func memoryOf(m device.Model, node *fleet.Node) float64 {
	if node == nil {
		node = new(fleet.Node)
	}
	return cmp.Or(m.NamedGiB, float64(node.VRAM)/(1<<30), m.LeastGiB)
}

// judgeSize blames the part of the active time that the cheapest fitting slice or model would have
// saved. A run that waits for something is not busy either, so it has to have no other finding.
func (x *audit) judgeSize(s *suspect) {
	if len(s.active) == 0 || s.unsized || s.peak.Percent > 100/headroom || slices.ContainsFunc(s.blames, func(b blame) bool { return b.Kind != KindSlowStart }) {
		return
	}
	p, gpus := &s.parts[0], granted(s.Attempt)
	var active fleet.GPUTime
	for _, use := range s.active {
		active.Add(use.held)
	}
	mixed := slices.ContainsFunc(s.parts, func(other part) bool { return other.model != p.model || other.slice != "" || other.wholeMIG })
	if mixed || gpus%fleet.OneGPU != 0 || s.Claim != (fleet.Claim{}) || active.Compare(gpus.For(leastActive)) < 0 {
		return
	}
	own := x.model(p.model)
	options := x.fitter.others
	if own.MIG && gpus == fleet.OneGPU { // slices do not work together
		var node *fleet.Node
		if p.machine != nil {
			node = p.machine.at(s.Start)
		}
		for _, slice := range device.Slices(memoryOf(own, node)) {
			item := pricing.Item{Slice: slice.Name, Model: p.model, Pools: []string{p.pool}}
			options = append(slices.Clip(options), option{"a " + slice.Name + " slice", item, own.TFLOPS * float64(slice.Sevenths) / 7, slice.GiB, slice.Sevenths})
		}
	}
	var best option
	left := entire * 9 / 10
	for _, o := range options {
		fits := own.TFLOPS > 0 && o.tflops < own.TFLOPS && o.tflops >= own.TFLOPS*headroom*float64(s.peak.Percent)/100 && o.gib >= headroom*float64(s.peak.MemoryMiB)/1024
		if fits {
			if price := x.relativePrice(s, o); price < left {
				best, left = o, price
			}
		}
	}
	if best.name == "" {
		return
	}
	f := x.finding(KindOversized, s.job)
	for _, use := range s.active {
		saved := fleet.Fraction{Num: int64(entire - left), Den: int64(entire)}
		f.add(use.rate, amount{use.held.Times(saved), use.billed.Times(saved)}, use.Span)
	}
	f.Summary = fmt.Sprintf("%s would fit %s in place of %s, and save %d%%", jobOf(s.job), best.name, p.model, (entire-left+entire/200)/(entire/100))
	f.NextStep = "Try it on " + best.name + "."
	f.note("%s used at most %.1f GiB of a GPU, and kept one at most %d%% busy.", s.Label(), float64(s.peak.MemoryMiB)/1024, s.peak.Percent)
	f.note("That has %.0f GiB, and %.0f%% of the compute.", best.gib, 100*best.tflops/own.TFLOPS)
}

// relativePrice is what an option costs, as a part of what the attempt pays. With no prices
// only a slice is known to be less.
func (x *audit) relativePrice(s *suspect, o option) portion {
	at := s.active[0].From
	_, own := s.parts[0].rates.cut(fleet.Span{From: at, To: at + 1})
	o.item.QoS = s.QoS
	_, other := x.rates.of(o.item).cut(fleet.Span{From: at, To: at + 1})
	ratio := big.NewRat(cmp.Or(o.sevenths, 7), 7)
	if own != nil && other != nil && own.PerHour.Sign() > 0 {
		if other.PerUnit {
			ratio.SetInt64(1)
		}
		ratio.Mul(ratio, other.PerHour).Quo(ratio, own.PerHour)
	}
	if ratio.Cmp(big.NewRat(1, 1)) >= 0 {
		return entire
	}
	millionths := new(big.Int).Mul(ratio.Num(), big.NewInt(int64(entire)))
	return portion(millionths.Quo(millionths, ratio.Denom()).Int64())
}
