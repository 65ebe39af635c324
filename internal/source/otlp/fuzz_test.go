package otlp_test

import (
	"errors"
	"testing"

	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source/otlp"
)

func FuzzRequest(f *testing.F) {
	const gauge = "\x0a\x1c\x12\x1a\x12\x18\x0a\x01m\x2a\x13\x0a\x11\x19\x05\x00\x00\x00\x00\x00\x00\x00\x1a\x06\x00\x00\x00\x00\x00\x00"
	f.Add([]byte(gauge), false, false)
	f.Add([]byte(`{"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "h", "histogram": {"dataPoints": [{"timeUnixNano": "5", "count": 1, "bucketCounts": [1]}]}}]}]}]}`), false, true)
	f.Add([]byte(`{"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "a"}, "attributes": [{"key": "k", "value": {"arrayValue": {}}}]}]}]}]}`), true, true)
	f.Fuzz(func(t *testing.T, body []byte, logs, json bool) {
		var sink sampletest.Sink
		request := otlp.Request{Body: body, JSON: json, DefaultTime: 1}
		if logs {
			request.Signal = otlp.Logs
		}
		if err := request.Read(&sink); errors.As(err, new(otlp.Malformed)) && sink.String() != "" || request.Weight() < 0 {
			t.Fatalf("%v, after %s", err, &sink)
		}
	})
}
