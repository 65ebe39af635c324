package otlp

import (
	"slices"
	"strconv"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/gputally/gputally/internal/model/sample"
)

// metricReader makes each data point a row of the table with its metric's name.
type metricReader struct {
	sink   sample.Sink
	shared []sample.Tag // of the resource and the scope
	row    sample.Row
}

func readMetrics(data *metrics.MetricsData, sink sample.Sink) error {
	r := metricReader{sink: sink}
	for _, resource := range data.GetResourceMetrics() {
		ofResource := withAttributes(nil, resource.GetResource().GetAttributes())
		for _, scope := range resource.GetScopeMetrics() {
			r.shared = withAttributes(slices.Clone(ofResource), scope.GetScope().GetAttributes())
			for _, metric := range scope.GetMetrics() {
				if err := r.metric(metric, scope.GetScope().GetName()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

type dataPoint interface {
	GetAttributes() []*common.KeyValue
	GetTimeUnixNano() uint64
	GetFlags() uint32
}

// metricHead is what the points of one metric share.
type metricHead struct {
	name, scope string
	temporality metrics.AggregationTemporality
}

func (r *metricReader) metric(m *metrics.Metric, scope string) error {
	head := metricHead{name: m.GetName(), scope: scope}
	switch data := m.GetData().(type) {
	case *metrics.Metric_Gauge:
		return readPoints(r, head, data.Gauge.GetDataPoints(), r.number)
	case *metrics.Metric_Sum:
		head.temporality = data.Sum.GetAggregationTemporality()
		return readPoints(r, head, data.Sum.GetDataPoints(), r.number)
	case *metrics.Metric_Histogram:
		head.temporality = data.Histogram.GetAggregationTemporality()
		return readPoints(r, head, data.Histogram.GetDataPoints(), r.histogram)
	case *metrics.Metric_ExponentialHistogram:
		head.temporality = data.ExponentialHistogram.GetAggregationTemporality()
		return readPoints(r, head, data.ExponentialHistogram.GetDataPoints(), r.exponential)
	case *metrics.Metric_Summary:
		return readPoints(r, head, data.Summary.GetDataPoints(), r.summary)
	}
	return nil
}

func readPoints[P dataPoint](r *metricReader, head metricHead, points []P, fill func(P)) error {
	const noRecordedValue = uint32(metrics.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK)
	for _, p := range points {
		if p.GetFlags()&noRecordedValue != 0 {
			continue // a gap: neither a zero nor a counter's reset
		}
		row := &r.row
		row.Table, row.Time, row.Fields = head.name, nanos(p.GetTimeUnixNano()), row.Fields[:0]
		row.Tags = withAttributes(append(row.Tags[:0], r.shared...), p.GetAttributes())
		fill(p)
		// Two libraries may use one name for different things; no two share a standard table.
		if !sample.IsStandard(row.Table) && head.scope != "" {
			row.Tags = append(slices.DeleteFunc(row.Tags, func(t sample.Tag) bool { return t.Key == scopeTag }), sample.Tag{Key: scopeTag, Value: head.scope})
		}
		if head.temporality == metrics.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA && len(row.Fields) > 0 {
			r.add("temporality", sample.TextValue("delta"))
		}
		switch {
		case row.Time == 0:
			r.sink.Reject(sample.Rejectf(0, sample.BadTime, "%.80q: a data point has no time", head.name))
		case len(row.Fields) == 0:
			r.sink.Reject(sample.Rejectf(0, sample.BadSyntax, "%.80q: a data point has no value", head.name))
		default:
			if err := r.sink.Add(row); err != nil {
				return err
			}
		}
	}
	return nil
}

const scopeTag = "otel.scope.name"

func (r *metricReader) add(key string, value sample.Value) {
	r.row.Fields = append(r.row.Fields, sample.Field{Key: key, Value: value})
}

func (r *metricReader) number(p *metrics.NumberDataPoint) {
	switch value := p.GetValue().(type) {
	case *metrics.NumberDataPoint_AsDouble:
		r.row.SetMetric(r.row.Table, sample.FloatValue(value.AsDouble))
	case *metrics.NumberDataPoint_AsInt:
		r.row.SetMetric(r.row.Table, sample.IntValue(value.AsInt))
	}
}

func (r *metricReader) distribution(count uint64, sum, least, most *float64) {
	r.add("count", sample.UintValue(count))
	for i, value := range []*float64{sum, least, most} {
		if value != nil {
			r.add([]string{"sum", "min", "max"}[i], sample.FloatValue(*value))
		}
	}
}

// addList keeps buckets as JSON, since a column for each would have no bound.
func addList[T any](r *metricReader, key string, list []T) {
	if len(list) > 0 {
		r.add(key, sample.TextValue(asJSON(list)))
	}
}

func (r *metricReader) histogram(p *metrics.HistogramDataPoint) {
	r.distribution(p.GetCount(), p.Sum, p.Min, p.Max)
	var bounds []any
	for _, bound := range p.GetExplicitBounds() {
		bounds = append(bounds, finite(bound))
	}
	addList(r, "bounds", bounds)
	addList(r, "buckets", p.GetBucketCounts())
}

func (r *metricReader) exponential(p *metrics.ExponentialHistogramDataPoint) {
	r.distribution(p.GetCount(), p.Sum, p.Min, p.Max)
	r.add("scale", sample.IntValue(int64(p.GetScale())))
	r.add("zero_count", sample.UintValue(p.GetZeroCount()))
	r.add("zero_threshold", sample.FloatValue(p.GetZeroThreshold()))
	for i, buckets := range []*metrics.ExponentialHistogramDataPoint_Buckets{p.GetPositive(), p.GetNegative()} {
		if side := []string{"positive", "negative"}[i]; len(buckets.GetBucketCounts()) > 0 {
			r.add(side+"_offset", sample.IntValue(int64(buckets.GetOffset())))
			addList(r, side+"_buckets", buckets.GetBucketCounts())
		}
	}
}

func (r *metricReader) summary(p *metrics.SummaryDataPoint) {
	r.distribution(p.GetCount(), &p.Sum, nil, nil)
	for _, q := range p.GetQuantileValues() {
		r.add("quantile_"+strconv.FormatFloat(q.GetQuantile(), 'g', -1, 64), sample.FloatValue(q.GetValue()))
	}
}
