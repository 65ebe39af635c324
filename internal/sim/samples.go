package sim

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// ticks yields the multiples of a period that are in a span.
func ticks(span fleet.Span, period fleet.Millis) iter.Seq[fleet.Time] {
	return func(yield func(fleet.Time) bool) {
		at := fleet.Time(sample.Floor(int64(span.From-1), int64(period))).Add(period)
		for at < span.To && yield(at) {
			at = at.Add(period)
		}
	}
}

// load is what an attempt makes of its nth GPU at a time, in percent.
func (a *attempt) load(n int, at fleet.Time) (busy, memory, power float64) {
	troubled := at >= a.onset
	switch {
	case at < a.running:
		return 0, 0, 0
	case a.trouble == partialUse && n >= int(a.severity):
		return 0, 1, 0
	case a.trouble == idle && troubled, a.lull.Contains(at):
		return 0, a.memory, 0
	case a.trouble == hang && troubled: // a collective spins
		return 100, a.memory, 8
	case a.trouble == inputStall:
		return a.busy * (1 - a.severity), a.memory, a.busy * (1 - a.severity)
	}
	return a.busy, a.memory, a.busy
}

// longestPeriod is the most that an agent may state. A sample speaks for three.
const longestPeriod = 5 * fleet.Minute

// samples returns what a node's agent sends in a span, as Influx lines in milliseconds.
func (f *Fleet) samples(n *node, attempts []*attempt, span fleet.Span, period fleet.Millis) (out []byte) {
	field := func(key string, value float64) {
		out = strconv.AppendInt(append(append(append(out, ','), key...), '='), int64(math.Round(value)), 10)
	}
	for _, g := range n.gpus {
		start := fmt.Sprintf("%s,model=%s,node=%s,uuid=%s %s=%di,%s=%s", device.GPUTable, strings.ReplaceAll(n.pool.model, " ", `\ `), n.name, g.uuid,
			device.IndexField, g.index, device.PeriodField, min(period, longestPeriod).Seconds())
		own := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return !slices.Contains(a.gpus, g) })
		times := slices.Collect(ticks(span, period))
		for i := 0; i < len(own) && period > longestPeriod; i++ { // so few would blur when jobs come and go
			times = append(times, own[i].running, own[i].end)
		}
		for _, at := range slices.DeleteFunc(times, func(at fleet.Time) bool { return !span.Contains(at) }) {
			out = append(out, start...)
			if busy, memory, power, holders := g.use(own, at); f.isLost(g, at) {
				field(device.LostField, 1)
			} else {
				wobble := f.noise(int64(at), int64(g.index), int64(len(holders)))
				if busy > 0 && busy < 100 {
					busy, power = busy*(1+0.04*wobble), power*(1+0.04*wobble)
				}
				heat := 31 + 0.42*power + 2*wobble + float64(g.index%4)
				if g == f.lemon {
					heat += 0.22 * power
				}
				total := float64(n.pool.gib << 30)
				field("utilization_percent", min(busy, 100))
				field("memory_used_bytes", total*memory/100)
				field("memory_total_bytes", total)
				field("temperature_celsius", heat)
				if field("power_watts", float64(n.pool.watts)*(0.1+0.009*power)); holders != "" {
					out = append(append(append(out, ","+device.HoldersField+`="`...), holders...), '"')
				}
			}
			out = append(strconv.AppendInt(append(out, ' '), int64(at), 10), '\n')
		}
	}
	for at := range ticks(span, period) {
		if period < longestPeriod { // or it would seem to fall silent in between
			out = fmt.Appendf(out, "%s,node=%s clock_skew_seconds=0,dropped_rows=0 %d\n", device.AgentTable, n.name, at)
		}
	}
	return out
}

func (g *gpu) use(attempts []*attempt, at fleet.Time) (busy, memory, power float64, holders string) {
	for _, a := range attempts {
		if a.held().Contains(at) {
			part := float64(a.each()) / float64(fleet.OneGPU)
			b, m, p := a.load(slices.Index(a.gpus, g), at)
			busy, memory, power, holders = busy+part*b, memory+part*m, power+part*p, holders+","+a.holder()
		}
	}
	return busy, memory, power, strings.TrimPrefix(holders, ",")
}

func (a *attempt) holder() string { return "job " + strconv.Itoa(a.job) + " of " + a.user }

func (f *Fleet) isLost(g *gpu, at fleet.Time) bool {
	return slices.ContainsFunc(f.outages, func(o outage) bool { return o.gpu == g && o.Contains(at) })
}

// exporterSamples returns what dcgm-exporter says of a node in a span. It names no holder.
func exporterSamples(n *node, attempts []*attempt, span fleet.Span, period fleet.Millis) (out []byte) {
	for _, g := range n.gpus {
		labels := fmt.Sprintf("Hostname=%s,UUID=%s,gpu=%d,modelName=%s", n.name, g.uuid, g.index, strings.ReplaceAll(n.pool.model, " ", `\ `))
		own := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return !slices.Contains(a.gpus, g) })
		for at := range ticks(span, period) {
			busy, _, power, _ := g.use(own, at)
			out = fmt.Appendf(out, "DCGM_FI_DEV_GPU_UTIL,%s value=%.0f %d\n", labels, busy, at)
			out = fmt.Appendf(out, "DCGM_FI_DEV_POWER_USAGE,%s value=%.0f %d\n", labels, float64(n.pool.watts)*(0.1+0.009*power), at)
		}
	}
	return out
}

// lastWordsAfter is how long after its end the line comes that says why a job died.
const lastWordsAfter = 2 * fleet.Second

// logs returns the lines that an attempt writes in a span, under its account and its job's id or each pod's name.
func (a *attempt) logs(span fleet.Span) (out []byte) {
	pods := []string{strconv.Itoa(a.job)}
	if a.pool.hasPods {
		pods = nil
		for i := range a.podCount() {
			pods = append(pods, a.podName(i))
		}
	}
	write := func(at fleet.Time, stream, message string) {
		if !span.Contains(at) {
			return
		}
		for _, pod := range pods {
			out = fmt.Appendf(out, "%s,component=job,container=main,namespace=%s,pod=%s stream=%q,message=%q %d\n", sample.LogTable, a.team.name, pod, stream, "[simulated] "+message, at)
		}
	}
	write(a.running, "stdout", fmt.Sprintf("%s starts on %s GPUs", a.name, a.asks))
	for number := int64(checkpointEvery - 1); number < a.course.steps; number += checkpointEvery {
		write(a.endOfStep(number), "stdout", fmt.Sprintf("step %d: loss %.3f, checkpoint saved", number, 1.6+40/float64(number+10)))
	}
	if last := map[trouble]string{
		crashLoop: "torch.OutOfMemoryError: CUDA out of memory", ownFault: "RuntimeError: CUDA error: an illegal memory access was encountered",
		hardwareFault: "RuntimeError: CUDA error: unspecified launch failure", hang: "the time limit is reached", idle: "the time limit is reached",
	}[a.trouble]; last != "" {
		write(a.end.Add(lastWordsAfter), "stderr", last)
	}
	return out
}
