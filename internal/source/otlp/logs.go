package otlp

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"strings"
	"time"

	logs "go.opentelemetry.io/proto/otlp/logs/v1"

	"github.com/gputally/gputally/internal/model/sample"
)

// logTags lists the attributes that each tag of the log table may come from, best first.
var logTags = []struct {
	name       string
	attributes []string
}{
	{"component", []string{"component", "service.name"}},
	{"container", []string{"container", "k8s.container.name", "container.name"}},
	{"namespace", []string{"namespace", "k8s.namespace.name"}},
	{"pod", []string{"pod", "k8s.pod.name"}},
}

func (r Request) readLogs(data *logs.LogsData, sink sample.Sink) error {
	for _, resource := range data.GetResourceLogs() {
		ofResource := goMap(resource.GetResource().GetAttributes())
		for _, scope := range resource.GetScopeLogs() {
			ofScope := goMap(scope.GetScope().GetAttributes())
			for _, record := range scope.GetLogRecords() {
				if len(ofResource)+len(ofScope) > maxAttributes {
					sink.Reject(sample.Rejectf(0, sample.TooLong, "a log record has more than 1,024 attributes"))
					continue
				}
				attributes := maps.Clone(ofResource)
				maps.Copy(attributes, ofScope)
				maps.Copy(attributes, goMap(record.GetAttributes()))
				if err := sink.Add(r.logRow(record, attributes)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// logRow converts a log record. The attributes that have no column of their own are kept together as JSON, since log
// records can bring new keys without end.
func (r Request) logRow(record *logs.LogRecord, attributes map[string]any) *sample.Row {
	happened := signedNanos(record.GetTimeUnixNano())
	observed := signedNanos(record.GetObservedTimeUnixNano())
	row := &sample.Row{
		Table:  sample.LogTable,
		Time:   cmp.Or(happened, observed, r.DefaultTime),
		Fields: []sample.Field{{Key: "message", Value: sample.TextValue(textOf(record.GetBody()))}},
	}
	for _, tag := range logTags {
		if text, ok := takeString(attributes, tag.attributes...); ok {
			row.Tags = append(row.Tags, sample.Tag{Key: tag.name, Value: text})
		}
	}

	addField := func(key, text string) {
		if text != "" {
			row.Fields = append(row.Fields, sample.Field{Key: key, Value: sample.TextValue(text)})
		}
	}
	ioStream, _ := takeString(attributes, "stream", "log.iostream")
	addField("stream", ioStream)
	addField("timestamp", time.Unix(0, row.Time).UTC().Format(time.RFC3339Nano))
	addField("severity", severityOf(record))
	addField("event", record.GetEventName())
	addField("trace_id", r.hexID(record.GetTraceId()))
	addField("span_id", r.hexID(record.GetSpanId()))
	if len(attributes) > 0 {
		addField("attributes", asJSON(attributes))
	}
	return row
}

// takeString removes the first of keys whose value is a string from attributes, and returns that value.
func takeString(attributes map[string]any, keys ...string) (string, bool) {
	for _, key := range keys {
		if text, ok := attributes[key].(string); ok {
			delete(attributes, key)
			return text, true
		}
	}
	return "", false
}

func severityOf(record *logs.LogRecord) string {
	number := record.GetSeverityNumber()
	if record.GetSeverityText() != "" || number <= 0 {
		return record.GetSeverityText()
	}
	return strings.TrimPrefix(number.String(), "SEVERITY_NUMBER_")
}

// hexID returns a trace or span id in hexadecimal. OTLP/JSON writes it so already, but protojson decodes those digits
// as if they were base64, which is undone here.
func (r Request) hexID(decoded []byte) string {
	// These are the sizes of 32 and of 16 hexadecimal digits, when they are decoded as base64.
	const misreadTraceID, misreadSpanID = 24, 12
	if r.JSON && (len(decoded) == misreadTraceID || len(decoded) == misreadSpanID) {
		return strings.ToLower(base64.StdEncoding.EncodeToString(decoded))
	}
	return hex.EncodeToString(decoded)
}
