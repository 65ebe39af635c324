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
)

// window makes the queries about one window of time. After an error, which stays in err, its methods do nothing.
type window struct {
	*History
	ctx      context.Context
	from, to time.Time
	err      error
}

// withMatchers adds a query's own label matchers to the user's.
func (w *window) withMatchers(matchers string) string {
	return strings.Trim(w.matchers+","+matchers, ",")
}

// eachSample visits every sample of a metric. The samples of each series come in order of time.
func (w *window) eachSample(metric, matchers string, visit func(s series, at fleet.Time, value float64)) {
	if w.err != nil {
		return
	}
	// The labels are built again only when the series changes.
	var tags []sample.Tag
	var labels series
	w.err = w.prometheus.Read(w.ctx, metric, w.withMatchers(matchers), w.from, w.to, func(row *sample.Row) error {
		if !slices.Equal(tags, row.Tags) {
			tags = slices.Clone(row.Tags)
			labels = series{}
			for _, tag := range tags {
				labels[tag.Key] = tag.Value
			}
		}
		value := row.Fields[0].Float()
		if math.IsNaN(value) {
			return nil
		}
		at := fleet.Time(row.Time / sample.Millisecond)
		w.latestSample = max(w.latestSample, at)
		visit(labels, at, value)
		return nil
	})
}

// eachSeries visits every series of a metric once, with its lowest value.
func (w *window) eachSeries(metric, matchers string, visit func(s series, lowest float64)) {
	w.eachMinimum(metric+"{%s}[%s]", matchers, visit)
}

// eachMinimum visits every series of a range expression once, with its lowest value. The expression has one %s for
// the label matchers, and then one for the length of the range.
func (w *window) eachMinimum(expression, matchers string, visit func(s series, lowest float64)) {
	if w.err != nil {
		return
	}
	query := func(length string) string {
		return fmt.Sprintf("min_over_time("+expression+")", w.withMatchers(matchers), length)
	}
	w.err = w.prometheus.Summarise(w.ctx, query, w.from, w.to, func(labels map[string]string, value float64) {
		visit(labels, value)
	})
}

// series is the labels of one time series.
type series map[string]string

// exported returns a label that kube-state-metrics set. Prometheus renames it if the scrape adds a label of the
// same name.
func (s series) exported(name string) string { return cmp.Or(s["exported_"+name], s[name]) }

// addPrefixed adds to values the labels that stand for an object's own labels ("label_") or annotations
// ("annotation_"). Like append, it returns the result, and values may be nil.
func (s series) addPrefixed(values map[string]scalar, prefix string) map[string]scalar {
	for label, value := range s {
		name, hasPrefix := strings.CutPrefix(label, prefix)
		if !hasPrefix {
			continue
		}
		if values == nil {
			values = map[string]scalar{}
		}
		values[originalName(name)] = scalar(value)
	}
	return values
}

// gpuResourceMatcher selects the series of resources that may be GPUs.
const gpuResourceMatcher = `resource=~".*gpu.*|nvidia_com_mig_.*|habana_ai_gaudi"`

// resource returns the name of the series' resource, as Kubernetes spells it.
func (s series) resource() string {
	if profile, isMIG := strings.CutPrefix(s["resource"], "nvidia_com_mig_"); isMIG {
		return migPrefix + strings.ReplaceAll(profile, "_", ".")
	}
	return originalName(s["resource"])
}

// originalName restores a name that kube-state-metrics has sanitised, if it is one that matters here. For example,
// nvidia_com_gpu becomes nvidia.com/gpu.
func originalName(sanitised string) string { return cmp.Or(originalNames[sanitised], sanitised) }

var originalNames = indexBySanitisedName(slices.Concat(
	wholeGPUResources, partResources, modelLabels, poolLabels, controllerLabels, queueLabels,
	queueAnnotations, allocationAnnotations,
	[]string{sharedGPUResource, volcanoCountResource, kaiFraction, kaiMemory, kaiDevices},
	[]string{replicasLabel, countLabel, memoryLabel, gkeClientsLabel, gkePartitionLabel},
	[]string{
		tensorFusion + "tflops-request", tensorFusion + "tflops-limit", tensorFusion + "vram-request",
		tensorFusion + "vram-limit", tensorFusion + "gpu-count", tensorFusion + "qos", tensorFusion + "gpupool",
		tensorFusion + "component", tensorFusion + "workload",
	},
))

func indexBySanitisedName(names []string) map[string]string {
	notInLabel := regexp.MustCompile(`[^a-z0-9_]`)
	index := make(map[string]string, len(names))
	for _, name := range names {
		index[notInLabel.ReplaceAllString(name, "_")] = name
	}
	return index
}

// timeOfSample reads a sample's value as Unix seconds. It returns NoTime for an impossible value.
func timeOfSample(seconds float64) fleet.Time {
	if seconds > 0 && seconds < float64(fleet.MaxTime/1000) {
		return fleet.Time(seconds * 1000)
	}
	return fleet.NoTime
}

// quantityOfSample writes a sample's value as a Kubernetes quantity.
func quantityOfSample(value float64) scalar { return scalar(fmt.Sprintf("%.3f", value)) }
