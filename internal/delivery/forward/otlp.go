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

// otlpSender posts OTLP over HTTP. It uses protobuf, which more receivers accept than JSON.
type otlpSender struct{ endpoint }

func (s *otlpSender) send(ctx context.Context, rows []sample.Row) error {
	logRows, metricRows := splitSignals(rows)
	switch {
	case len(logRows) == 0:
		return s.export(ctx, "v1/metrics", metricsOf(metricRows), len(rows))
	case len(metricRows) == 0:
		return s.export(ctx, "v1/logs", logsOf(logRows), len(rows))
	default:
		// The route sends the parts in turn, so a failure of the second does not repeat the first.
		return refusal{
			cause: errors.New("logs and metrics need separate requests"),
			split: func([]sample.Row) [][]sample.Row { return [][]sample.Row{metricRows, logRows} },
		}
	}
}

// export posts the message that holds some number of rows.
func (s *otlpSender) export(ctx context.Context, path string, message proto.Message, rows int) error {
	body, err := proto.Marshal(message)
	if err != nil {
		return refusal{cause: err, rows: rows}
	}
	answer, err := s.postGzipped(ctx, s.address.JoinPath(path), "application/x-protobuf", body)
	if err != nil {
		return asRefusal(err, rows, http.StatusInternalServerError, http.StatusNotImplemented)
	}
	if rejected, reason := readPartialSuccess(answer); rejected > 0 {
		return refusal{cause: errors.New(reason), rows: int(min(rejected, uint64(rows)))}
	}
	return nil
}

// readPartialSuccess returns how many items an answer says were rejected, and why. It reads the protobuf by hand,
// because the package that has the answer's type would bring in gRPC.
func readPartialSuccess(answer []byte) (rejected uint64, reason string) {
	const (
		partialSuccessField = 1
		rejectedField       = 1
		errorMessageField   = 2
	)
	partialSuccess, _ := protowire.ConsumeBytes(fieldValue(answer, partialSuccessField, protowire.BytesType))
	rejected, _ = protowire.ConsumeVarint(fieldValue(partialSuccess, rejectedField, protowire.VarintType))
	reason, _ = protowire.ConsumeString(fieldValue(partialSuccess, errorMessageField, protowire.BytesType))
	return rejected, reason
}

// fieldValue returns the encoded value of the last field of a message with a number and a type, or nil.
func fieldValue(message []byte, wantedNumber protowire.Number, wantedType protowire.Type) []byte {
	var value []byte
	for {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return value // The message has ended, or the rest is malformed.
		}
		if number == wantedNumber && wireType == wantedType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value = message[tagLength:length]
		}
		message = message[length:]
	}
}

// splitSignals separates log rows from metric rows. A metric row loses its text fields, because as attributes they
// would make a series of each value. Standard tables keep theirs, which are really labels.
func splitSignals(rows []sample.Row) (logRows, metricRows []sample.Row) {
	for i := range rows {
		if rows[i].Table == sample.LogTable {
			logRows = append(logRows, rows[i])
			continue
		}
		if !sample.IsStandard(rows[i].Table) {
			dropTextFields(&rows[i])
		}
		metricRows = append(metricRows, rows[i])
	}
	return logRows, metricRows
}

var instrumentationScope = &common.InstrumentationScope{Name: "gputally"}

func textValue(text string) *common.AnyValue {
	return &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: text}}
}

func attribute(key, text string) *common.KeyValue {
	return &common.KeyValue{Key: key, Value: textValue(text)}
}

// attributesOf returns a row's tags and text fields. It leaves out the field named except, and any field that has the
// name of a tag.
func attributesOf(row *sample.Row, except string) []*common.KeyValue {
	var attributes []*common.KeyValue
	for _, tag := range row.Tags {
		attributes = append(attributes, attribute(tag.Key, tag.Value))
	}
	for _, field := range row.Fields {
		if field.Kind != sample.Text || field.Key == except {
			continue
		}
		if !slices.ContainsFunc(row.Tags, func(tag sample.Tag) bool { return tag.Key == field.Key }) {
			attributes = append(attributes, attribute(field.Key, field.Text))
		}
	}
	return attributes
}

func unixNanos(row *sample.Row) uint64 { return uint64(max(0, row.Time)) }

// gaugeKey identifies the gauge that a numeric field becomes.
type gaugeKey struct{ table, field string }

// name returns the same name as encode.OTel gives.
func (k gaugeKey) name() string {
	if k.field == "value" {
		return k.table
	}
	return k.table + "_" + k.field
}

func metricsOf(rows []sample.Row) *metrics.MetricsData {
	scope := &metrics.ScopeMetrics{Scope: instrumentationScope}
	gauges := map[gaugeKey]*metrics.Gauge{}
	for i := range rows {
		row := &rows[i]
		attributes := attributesOf(row, "")
		for _, field := range row.Fields {
			if field.Kind == sample.Text {
				continue
			}
			key := gaugeKey{table: row.Table, field: field.Key}
			gauge := gauges[key]
			if gauge == nil {
				gauge = new(metrics.Gauge)
				gauges[key] = gauge
				metric := &metrics.Metric{Name: key.name(), Data: &metrics.Metric_Gauge{Gauge: gauge}}
				scope.Metrics = append(scope.Metrics, metric)
			}
			point := &metrics.NumberDataPoint{Attributes: attributes, TimeUnixNano: unixNanos(row)}
			if integer, fits := field.As(sample.Int); fits && field.Kind != sample.Float {
				point.Value = &metrics.NumberDataPoint_AsInt{AsInt: int64(integer.Bits)}
			} else {
				point.Value = &metrics.NumberDataPoint_AsDouble{AsDouble: field.Float()}
			}
			gauge.DataPoints = append(gauge.DataPoints, point)
		}
	}
	resource := &metrics.ResourceMetrics{ScopeMetrics: []*metrics.ScopeMetrics{scope}}
	return &metrics.MetricsData{ResourceMetrics: []*metrics.ResourceMetrics{resource}}
}

func logsOf(rows []sample.Row) *logs.LogsData {
	scope := &logs.ScopeLogs{Scope: instrumentationScope}
	for i := range rows {
		scope.LogRecords = append(scope.LogRecords, logRecordOf(&rows[i]))
	}
	resource := &logs.ResourceLogs{ScopeLogs: []*logs.ScopeLogs{scope}}
	return &logs.LogsData{ResourceLogs: []*logs.ResourceLogs{resource}}
}

func logRecordOf(row *sample.Row) *logs.LogRecord {
	record := &logs.LogRecord{TimeUnixNano: unixNanos(row), Attributes: attributesOf(row, "message")}
	for _, field := range row.Fields {
		switch {
		case field.Key == "message":
			record.Body = textValue(field.Text)
		case field.Key == "severity":
			record.SeverityText = field.Text
		case field.Kind != sample.Text:
			record.Attributes = append(record.Attributes, attribute(field.Key, fmt.Sprint(field.Any())))
		}
	}
	return record
}
