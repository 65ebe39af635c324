package load

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// Report says how a server fared. Its JSON is public.
type Report struct {
	Simulated  bool    `json:"simulated"`
	GPUs       int     `json:"gpus"`
	Ranks      int     `json:"ranks"`
	Dashboards int     `json:"dashboards"`
	Seconds    float64 `json:"seconds"`
	// KeptUp is whether there are no Shortfalls.
	KeptUp          bool       `json:"kept_up"`
	Shortfalls      []string   `json:"shortfalls"`
	Requests        []Requests `json:"requests"`
	ValuesPerSecond float64    `json:"values_per_second"`
	Cores           *float64   `json:"cores"`
	PeakBytes       *int64     `json:"peak_memory_bytes"`
	BytesPerValue   float64    `json:"disk_bytes_per_value"`
}

// Requests are those of one kind. A write's time counts from when it was due, and includes its repeats.
type Requests struct {
	Kind    string       `json:"kind"`
	Count   int          `json:"count"`
	Refused int          `json:"refused"`
	Median  fleet.Millis `json:"median_ms"`
	P99     fleet.Millis `json:"p99_ms"`
	Worst   fleet.Millis `json:"worst_ms"`
}

// mostLag is when a run is taken to be silent, and three samples at the usual period.
const mostLag = 30 * fleet.Second

var writeKinds = []string{"samples", "steps", "jobs", "logs"}

func (t *trial) report(before, after usage) *Report {
	seconds := after.at.Sub(before.at).Seconds()
	r := &Report{Simulated: true, GPUs: t.GPUs, Ranks: t.Ranks, Dashboards: t.Dashboards, Seconds: t.Length.Seconds(), Shortfalls: []string{}}
	if r.ValuesPerSecond = (after.values - before.values) / r.Seconds; before.cpuSeconds != nil && after.cpuSeconds != nil {
		r.Cores = new((*after.cpuSeconds - *before.cpuSeconds) / seconds)
	}
	reads := slices.DeleteFunc(slices.Sorted(maps.Keys(t.tallies)), func(kind string) bool { return slices.Contains(writeKinds, kind) })
	for _, kind := range slices.Concat(writeKinds, reads) {
		tally := t.tallies[kind]
		if tally == nil {
			continue
		}
		waits := slices.Sorted(slices.Values(tally.waits))
		one := Requests{kind, len(waits), tally.refused, waits[len(waits)/2], waits[len(waits)*99/100], waits[len(waits)-1]}
		if r.Requests = append(r.Requests, one); one.Worst > mostLag {
			r.Shortfalls = append(r.Shortfalls, fmt.Sprintf("%s took up to %s.", kind, words.Length(int64(one.Worst))))
		}
		if slices.Contains(reads, kind) && one.Refused > 0 {
			r.Shortfalls = append(r.Shortfalls, fmt.Sprintf("%s failed %s: %s", kind, words.Count(one.Refused, "time"), tally.lastError))
		}
	}
	return r
}

// check holds the server to what it was sent.
func (t *trial) check(ctx context.Context, r *Report) error {
	period := int64(millis(t.Period))
	wanted := map[string]int64{"gpu_readings": int64(t.GPUs) * ((int64(t.live.To)-1)/period - (int64(t.origin)-1)/period)}
	if steps := int64(t.live.Length()-1) / int64(t.run.Length); t.Ranks > 0 && steps > 0 {
		wanted["training_steps"] = int64(t.Ranks) * steps
	}
	for table, rows := range wanted {
		var found struct{ Rows [][]int64 }
		if err := t.decode(ctx, "/api/v1/sql", fmt.Appendf(nil, `{"sql": "SELECT count(*) FROM %s"}`, table), &found); err != nil {
			r.Shortfalls = append(r.Shortfalls, fmt.Sprintf("%s could not be counted: %v", table, err))
		} else if found.Rows[0][0] != rows {
			r.Shortfalls = append(r.Shortfalls, fmt.Sprintf("%s has %d rows of %d.", table, found.Rows[0][0], rows))
		}
	}
	const enoughRanks, enoughSteps = 4, 30
	if t.Ranks >= enoughRanks && t.Length >= enoughSteps*t.Step {
		var verdict struct {
			Culprits []int
			Summary  string
		}
		if err := t.decode(ctx, "/api/v1/runs/"+t.run.Name, nil, &verdict); err != nil {
			return err
		} else if !slices.Equal(verdict.Culprits, []int{t.run.SlowRank()}) {
			r.Shortfalls = append(r.Shortfalls, fmt.Sprintf("Rank %d was slow, and the verdict is: %s", t.run.SlowRank(), verdict.Summary))
		}
	}
	r.KeptUp = len(r.Shortfalls) == 0
	return ctx.Err()
}

// Write prints it for people.
func (r *Report) Write(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(w, "Simulated: %s, %s and %s, for %s.\n\n\tRequests\tRefused\tMedian ms\t99%% ms\tWorst ms\t\n",
		words.Count(r.GPUs, "GPU"), words.Count(r.Ranks, "rank"), words.Count(r.Dashboards, "dashboard"), words.Length(int64(r.Seconds*1000)))
	for _, one := range r.Requests {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t\n", one.Kind, one.Count, one.Refused, one.Median, one.P99, one.Worst)
	}
	cores, memory := "unknown", "unknown"
	if r.Cores != nil {
		cores = strconv.FormatFloat(*r.Cores, 'f', 2, 64)
	}
	if r.PeakBytes != nil {
		memory = words.Group(fmt.Sprint(*r.PeakBytes>>20)) + " MiB"
	}
	fmt.Fprintf(w, "\nValues a second: %s\nCores in use: %s\nPeak memory: %s\nDisk: %.2f bytes a value, or %s a day\n\n",
		words.Group(fmt.Sprintf("%.0f", r.ValuesPerSecond)), cores, memory, r.BytesPerValue, humanize.IBytes(uint64(r.BytesPerValue*r.ValuesPerSecond*86400)))
	fmt.Fprintln(w, map[bool]string{true: "The server kept up.", false: "The server did not keep up:"}[r.KeptUp])
	for _, shortfall := range r.Shortfalls {
		fmt.Fprintln(w, " ", words.Printable(shortfall))
	}
	return w.Flush()
}
