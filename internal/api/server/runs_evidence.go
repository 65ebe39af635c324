package server

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source/infiniband"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// lookBack is how long before a finding a fault may have caused it, and how much of its samples is read.
const lookBack = 10 * fleet.Minute

var (
	errorCounters = []string{"pcie_replays", "ecc_uncorrected_errors", "link_downs", "link_recoveries", "symbol_errors", "rx_errors", "ack_timeouts", "sequence_errors"}
	// harmless reasons are those of a GPU that has nothing to do, or was set up so.
	harmless = []string{"", "gpu_idle", "sync_boost", "display_clocks_setting"}
)

// suspects are the culprits' GPUs or, where those are not known, all on their nodes.
type suspects struct{ nodes, gpus map[string]bool }

func (s suspects) has(node, uuid string) bool {
	if uuid != "" && len(s.gpus) > 0 {
		return s.gpus[fleet.Fold(uuid)]
	}
	return s.nodes[fleet.HostKey(node)]
}

// explainRun adds the faults, throttling and link errors that agents saw of the culprits.
func (s *Server) explainRun(ctx context.Context, r *diagnose.Report) {
	span, who := r.Span(), suspects{map[string]bool{}, map[string]bool{}}
	for _, node := range r.Nodes {
		who.nodes[fleet.HostKey(node)] = true
	}
	for _, gpu := range r.GPUs {
		if strings.Contains(gpu, "-") { // an index is no identity
			who.gpus[fleet.Fold(gpu)] = true
		}
	}
	if span.Empty() || len(who.nodes)+len(who.gpus) == 0 {
		return
	}
	var seen []string
	if now := s.records.last.Load(); now != nil {
		for _, f := range slices.Backward(now.fleet.Faults) {
			if f.Start <= span.To.Add(fleet.Minute) && (!f.End.Known() || f.End >= span.From.Add(-lookBack)) && who.has(f.Node, f.UUID) {
				seen = append(seen, strings.TrimSuffix(fmt.Sprintf("%s on %s at %s: %s", f.Name(), f.Node, f.Start.In(s.Zone).Format(time.RFC3339), f.Meaning), ": "))
			}
		}
	}
	if s.Samples != nil {
		seen = append(seen, s.sampledTroubles(ctx, fleet.Span{From: max(span.From, span.To.Add(-lookBack)), To: span.To + 1}, who)...)
	}
	r.Evidence = slices.Clip(r.Evidence)
	for _, text := range seen[:min(len(seen), 10)] {
		r.Evidence = append(r.Evidence, strings.TrimSuffix(text, ".")+".")
	}
}

func (s *Server) sampledTroubles(ctx context.Context, span fleet.Span, who suspects) (seen []string) {
	type about struct{ device, what string }
	samples, throttled, counters := map[string]int{}, map[about]int{}, map[about][2]float64{}
	visit := func(row *sample.Row) error {
		tag := func(key string) string { return sample.TagOf(row.Tags, key) }
		name := strings.TrimSuffix(tag("uuid")+tag("adapter")+"/"+tag("port"), "/") + " on " + tag("node")
		for _, field := range row.Fields {
			if key := (about{name, strings.Clone(field.Key)}); slices.Contains(errorCounters, field.Key) {
				ends, known := counters[key]
				if value := field.Float(); known {
					counters[key] = [2]float64{min(ends[0], value), max(ends[1], value)}
				} else {
					counters[key] = [2]float64{value, value}
				}
			} else if field.Key == "throttle_reasons" {
				samples[name]++
				for reason := range strings.SplitSeq(strings.Clone(field.Text), ",") {
					throttled[about{name, reason}]++
				}
			}
		}
		return nil
	}
	for _, table := range [...]string{device.GPUTable, infiniband.Table} {
		scan := store.Scan{Table: table, Fields: append([]string{"throttle_reasons"}, errorCounters...), From: int64(span.From) * sample.Millisecond, To: int64(span.To) * sample.Millisecond}
		scan.Series = func(tags []sample.Tag) bool { return who.has(sample.TagOf(tags, "node"), sample.TagOf(tags, "uuid")) }
		_ = s.Samples.Scan(ctx, fleet.AllAccounts(), scan, visit) // with no agent there is no table, and the verdict stands
	}
	for key := range throttled {
		if !slices.Contains(harmless, key.what) {
			seen = append(seen, fmt.Sprintf("%s was throttled by %s in %d of %d samples", key.device, key.what, throttled[key], samples[key.device]))
		}
	}
	for key, ends := range counters {
		if ends[1] > ends[0] {
			seen = append(seen, fmt.Sprintf("%s counted %.0f more %s", key.device, ends[1]-ends[0], key.what))
		}
	}
	slices.Sort(seen)
	return seen
}
