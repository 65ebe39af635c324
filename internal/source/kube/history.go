package kube

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/promhistory"
)

// History rebuilds pods and nodes from what a Prometheus has kept of kube-state-metrics.
// It makes of the series the objects that they came from, so the same rules apply.
type History struct {
	prometheus *promhistory.History
	match      string
	reader     *Reader

	pods    map[string]*pastPod // by UID
	nodes   map[string]*pastNode
	parents map[[3]string]ref // of ReplicaSets and Jobs, by namespace, kind and name
	// horizon is the latest sample of any series.
	horizon  fleet.Time
	warnings map[string]bool
}

// NewHistory takes label matchers, or "".
func NewHistory(prometheus *promhistory.History, match string, options *source.Options) *History {
	h := &History{
		prometheus: prometheus, match: strings.Trim(match, ", "), reader: NewReader(options, source.NewResult(""), false), horizon: fleet.NoTime,
		pods: map[string]*pastPod{}, nodes: map[string]*pastNode{}, parents: map[[3]string]ref{}, warnings: map[string]bool{},
	}
	h.reader.remark = func(text string) { h.warnings[strings.ToUpper(text[:1])+text[1:]+"."] = true }
	return h
}

// Read adds a stretch of time, which must follow those before it.
func (h *History) Read(ctx context.Context, from, to time.Time) error {
	q := &questions{History: h, ctx: ctx, from: from, to: to}
	q.readNodes()
	q.readPods()
	return q.err
}

// goneAfter is how long before the horizon a series must stop for its object to be gone.
const goneAfter = 5 * fleet.Minute

// Records returns all that was read, and warnings.
func (h *History) Records() (records fleet.Records, warnings []string) {
	for uid, p := range h.pods {
		if a := h.attemptOf(uid, p); a != nil {
			records.Attempts = append(records.Attempts, a)
		}
	}
	for name, n := range h.nodes {
		records.Nodes = append(records.Nodes, h.versionsOf(name, n)...)
	}
	for warning := range h.warnings {
		warnings = append(warnings, warning)
	}
	slices.Sort(warnings)
	return records, warnings
}

// questions are those about one stretch. After an error, the rest do nothing.
type questions struct {
	*History
	ctx      context.Context
	from, to time.Time
	err      error
}

type series map[string]string

// own is a label of kube-state-metrics, which Prometheus renames if the scrape has one of that name.
func (s series) own(name string) string { return cmp.Or(s["exported_"+name], s[name]) }

// withPrefix adds the labels that stand for an object's own labels or annotations.
func (s series) withPrefix(prefix string, into *map[string]scalar) {
	for name, value := range s {
		if name, fits := strings.CutPrefix(name, prefix); fits {
			if *into == nil {
				*into = map[string]scalar{}
			}
			(*into)[cmp.Or(trueNames[name], name)] = scalar(value)
		}
	}
}

func (q *questions) matchers(more string) string { return strings.Trim(q.match+","+more, ",") }

// samples visits every sample of a metric, each series in order of time.
func (q *questions) samples(metric, match string, visit func(s series, at fleet.Time, value float64)) {
	var tags []sample.Tag
	var labels series
	if q.err == nil {
		q.err = q.prometheus.Read(q.ctx, metric, q.matchers(match), q.from, q.to, func(row *sample.Row) error {
			if !slices.Equal(tags, row.Tags) {
				tags, labels = slices.Clone(row.Tags), series{}
				for _, tag := range tags {
					labels[tag.Key] = tag.Value
				}
			}
			if at, value := fleet.Time(row.Time/sample.Millisecond), row.Fields[0].Float(); !math.IsNaN(value) {
				q.horizon = max(q.horizon, at)
				visit(labels, at, value)
			}
			return nil
		})
	}
}

// least visits the lowest value of each series. expression has a %s for the matchers, and one for the range.
func (q *questions) least(expression, match string, visit func(s series, value float64)) {
	if q.err == nil {
		query := func(length string) string {
			return fmt.Sprintf("min_over_time("+expression+")", q.matchers(match), length)
		}
		q.err = q.prometheus.Summarise(q.ctx, query, q.from, q.to, func(labels map[string]string, value float64) { visit(labels, value) })
	}
}

func (q *questions) each(metric, match string, visit func(s series, value float64)) {
	q.least(metric+"{%s}[%s]", match, visit)
}

func secondsAt(value float64) fleet.Time {
	if !(value > 0 && value < float64(fleet.MaxTime/1000)) {
		return fleet.NoTime
	}
	return fleet.Time(value * 1000)
}

var notInLabel = regexp.MustCompile(`[^a-z0-9_]`)

// trueNames undoes what kube-state-metrics does to the names that matter here.
var trueNames = func() map[string]string {
	names := map[string]string{}
	others := []string{
		"nvidia.com/gpu.shared", "nvidia.com/gpu.replicas", "nvidia.com/gpu.count", "nvidia.com/gpu.memory", gkeClients, gkePartition,
		volcanoCount, kaiFraction, kaiMemory, kaiDevices, "kai.scheduler/queue", "runai/queue",
		"kueue.x-k8s.io/queue-name", "volcano.sh/queue-name", "scheduling.volcano.sh/queue-name",
	}
	for name := range strings.FieldsSeq("tflops-request tflops-limit vram-request vram-limit gpu-count qos gpupool component workload") {
		others = append(others, tensorFusion+name)
	}
	for _, name := range slices.Concat(wholeGPUs, modelLabels, poolLabels, ownLabels, partResources, allocationAnnotations, others) {
		names[notInLabel.ReplaceAllString(name, "_")] = name
	}
	return names
}()

const gpuResources = `resource=~".*gpu.*|nvidia_com_mig_.*|habana_ai_gaudi"`

func resourceName(s series) string {
	if profile, isMIG := strings.CutPrefix(s["resource"], "nvidia_com_mig_"); isMIG {
		return "nvidia.com/mig-" + strings.ReplaceAll(profile, "_", ".")
	}
	return cmp.Or(trueNames[s["resource"]], s["resource"])
}

func amountOf(value float64) scalar { return scalar(fmt.Sprintf("%.3f", value)) }
