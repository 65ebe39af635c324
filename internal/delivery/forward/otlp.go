package forward

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/gputally/gputally/internal/model/sample"
)

// otlpSender posts protobuf, which more receivers take than JSON.
type otlpSender struct{ endpoint }

// splitSignals separates log lines from metrics. Those lose their text, which as
// attributes would make a series of each value; that of standard tables is a label.
func splitSignals(rows []sample.Row) (lines, readings []sample.Row) {
	for i := range rows {
		if rows[i].Table == sample.LogTable {
			lines = append(lines, rows[i])
			continue
		}
		if !sample.IsStandard(rows[i].Table) {
			dropText(&rows[i])
		}
		readings = append(readings, rows[i])
	}
	return lines, readings
}

func (s *otlpSender) send(ctx context.Context, rows []sample.Row) error {
	lines, readings := splitSignals(rows)
	if len(lines) > 0 && len(readings) > 0 {
		// Each signal has a request of its own, and is tried again by itself.
		return refusal{retryParts: func([]sample.Row) [][]sample.Row { return [][]sample.Row{readings, lines} }}
	}
	path, message := "v1/metrics", proto.Message(metricsOf(readings))
	if len(lines) > 0 {
		path, message = "v1/logs", logsOf(lines)
	}
	body, err := proto.Marshal(message)
	if err != nil {
		return refusal{error: err, rows: len(rows)}
	}
	answer, err := s.post(ctx, s.address.JoinPath(path), "application/x-protobuf", body, true)
	if err != nil {
		return refusalOf(err, len(rows), http.StatusInternalServerError, http.StatusNotImplemented)
	}
	partial, _ := protoField(answer, 1)
	if _, rejected := protoField(partial, 1); rejected > 0 {
		reason, _ := protoField(partial, 2)
		return refusal{error: errors.New(string(reason)), rows: int(min(rejected, uint64(len(rows))))}
	}
	return nil
}

// protoField reads the partial success of an answer, whose own package would
// bring in gRPC.
func protoField(message []byte, wanted protowire.Number) (content []byte, count uint64) {
	for {
		number, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			return content, count
		}
		if _, _, tag := protowire.ConsumeTag(message); number == wanted && kind == protowire.BytesType {
			content, _ = protowire.ConsumeBytes(message[tag:])
		} else if number == wanted {
			count, _ = protowire.ConsumeVarint(message[tag:])
		}
		message = message[n:]
	}
}

var scope = &common.InstrumentationScope{Name: "gputally"}

func textValue(text string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: text}}
}

// attributesOf returns the tags, and the text fields but one.
func attributesOf(row *sample.Row, but string) (attributes []*common.KeyValue) {
	for _, tag := range row.Tags {
		attributes = append(attributes, &common.KeyValue{Key: tag.Key, Value: textValue(tag.Value)})
	}
	for _, f := range row.Fields {
		if f.Kind == sample.Text && f.Key != but && !slices.ContainsFunc(row.Tags, func(t sample.Tag) bool { return t.Key == f.Key }) {
			attributes = append(attributes, &common.KeyValue{Key: f.Key, Value: textValue(f.Text)})
		}
	}
	return attributes
}

// metricsOf names gauges as encode.OTel does.
func metricsOf(rows []sample.Row) *metrics.MetricsData {
	all, gauges := &metrics.ScopeMetrics{Scope: scope}, map[[2]string]*metrics.Gauge{}
	for i := range rows {
		attributes := attributesOf(&rows[i], "")
		for _, f := range rows[i].Fields {
			if f.Kind == sample.Text {
				continue
			}
			key := [2]string{rows[i].Table, f.Key}
			if gauges[key] == nil {
				name := key[0]
				if f.Key != "value" {
					name += "_" + f.Key
				}
				gauges[key] = new(metrics.Gauge)
				all.Metrics = append(all.Metrics, &metrics.Metric{Name: name, Data: &metrics.Metric_Gauge{Gauge: gauges[key]}})
			}
			point := &metrics.NumberDataPoint{Attributes: attributes, TimeUnixNano: uint64(max(0, rows[i].Time))}
			if whole, exact := f.As(sample.Int); exact && f.Kind != sample.Float {
				point.Value = &metrics.NumberDataPoint_AsInt{AsInt: int64(whole.Bits)}
			} else {
				point.Value = &metrics.NumberDataPoint_AsDouble{AsDouble: f.Float()}
			}
			gauges[key].DataPoints = append(gauges[key].DataPoints, point)
		}
	}
	return &metrics.MetricsData{ResourceMetrics: []*metrics.ResourceMetrics{{ScopeMetrics: []*metrics.ScopeMetrics{all}}}}
}

func logsOf(rows []sample.Row) *logs.LogsData {
	all := &logs.ScopeLogs{Scope: scope}
	for i := range rows {
		record := &logs.LogRecord{TimeUnixNano: uint64(max(0, rows[i].Time)), Attributes: attributesOf(&rows[i], "message")}
		for _, f := range rows[i].Fields {
			switch {
			case f.Key == "message":
				record.Body = textValue(f.Text)
			case f.Key == "severity":
				record.SeverityText = f.Text
			case f.Kind != sample.Text:
				record.Attributes = append(record.Attributes, &common.KeyValue{Key: f.Key, Value: textValue(fmt.Sprint(f.Any()))})
			}
		}
		all.LogRecords = append(all.LogRecords, record)
	}
	return &logs.LogsData{ResourceLogs: []*logs.ResourceLogs{{ScopeLogs: []*logs.ScopeLogs{all}}}}
}
