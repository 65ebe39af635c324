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

// logColumns are the attributes that each column of the log table is filled
// from, best first. Other attributes are kept together as JSON, since log
// records can bring new keys without end.
var logColumns = []struct {
	name       string
	tag        bool
	attributes []string
}{
	{"component", true, []string{"component", "service.name"}},
	{"container", true, []string{"container", "k8s.container.name", "container.name"}},
	{"namespace", true, []string{"namespace", "k8s.namespace.name"}},
	{"pod", true, []string{"pod", "k8s.pod.name"}},
	{"stream", false, []string{"stream", "log.iostream"}},
}

func (r Request) readLogs(data *logs.LogsData, sink sample.Sink) error {
	for _, resource := range data.GetResourceLogs() {
		ofResource := object(resource.GetResource().GetAttributes())
		for _, scope := range resource.GetScopeLogs() {
			ofScope := object(scope.GetScope().GetAttributes())
			for _, record := range scope.GetLogRecords() {
				if len(ofResource)+len(ofScope) > maxTags {
					sink.Reject(sample.Rejectf(0, sample.TooLong, "a log record has more than 1,024 attributes"))
					continue
				}
				attributes := maps.Clone(ofResource)
				maps.Copy(attributes, ofScope)
				maps.Copy(attributes, object(record.GetAttributes()))
				if err := sink.Add(r.logRow(record, attributes)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r Request) logRow(record *logs.LogRecord, attributes map[string]any) *sample.Row {
	row := &sample.Row{
		Table: sample.LogTable, Fields: []sample.Field{{Key: "message", Value: sample.TextValue(spell(record.GetBody()))}},
		Time: cmp.Or(nanos(record.GetTimeUnixNano()), nanos(record.GetObservedTimeUnixNano()), r.DefaultTime),
	}
	add := func(key, text string) {
		if text != "" {
			row.Fields = append(row.Fields, sample.Field{Key: key, Value: sample.TextValue(text)})
		}
	}
	for _, column := range logColumns {
		for _, key := range column.attributes {
			if text, ok := attributes[key].(string); ok {
				if delete(attributes, key); column.tag {
					row.Tags = append(row.Tags, sample.Tag{Key: column.name, Value: text})
				} else {
					add(column.name, text)
				}
				break
			}
		}
	}
	add("timestamp", time.Unix(0, row.Time).UTC().Format(time.RFC3339Nano))
	if number := record.GetSeverityNumber(); number > 0 || record.GetSeverityText() != "" {
		add("severity", cmp.Or(record.GetSeverityText(), strings.TrimPrefix(number.String(), "SEVERITY_NUMBER_")))
	}
	add("event", record.GetEventName())
	add("trace_id", r.id(record.GetTraceId()))
	add("span_id", r.id(record.GetSpanId()))
	if len(attributes) > 0 {
		add("attributes", asJSON(attributes))
	}
	return row
}

// id spells a trace or span id in hex. OTLP/JSON has it so already, but the
// decoder took that for base64, which is undone here.
func (r Request) id(decoded []byte) string {
	if r.JSON && (len(decoded) == 24 || len(decoded) == 12) {
		return strings.ToLower(base64.StdEncoding.EncodeToString(decoded))
	}
	return hex.EncodeToString(decoded)
}
