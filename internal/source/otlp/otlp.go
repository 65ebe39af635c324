// Package otlp reads OpenTelemetry metrics and logs, in protobuf or JSON.
package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gputally/gputally/internal/model/sample"
)

// Signal is metrics or logs.
type Signal uint8

// The signals.
const (
	Metrics Signal = iota
	Logs
)

// Request is the body of an export request.
type Request struct {
	Signal Signal
	Body   []byte
	JSON   bool
	// DefaultTime is for log records that have none.
	DefaultTime int64
}

// Malformed is a body that cannot be decoded. Nothing of it was read.
type Malformed struct{ error }

// message has the wire form of the signal's export request, whose own package
// would bring in gRPC.
func (r Request) message() proto.Message {
	if r.Signal == Logs {
		return new(logs.LogsData)
	}
	return new(metrics.MetricsData)
}

// Read gives sink a row for each data point or log record.
func (r Request) Read(sink sample.Sink) error {
	message := r.message()
	var err error
	if r.JSON {
		err = protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(r.Body, message)
	} else {
		err = proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(r.Body, message)
	}
	if err != nil {
		return Malformed{fmt.Errorf("the body is not an OTLP request: %w", err)}
	}
	if data, ok := message.(*logs.LogsData); ok {
		return r.readLogs(data, sink)
	}
	return readMetrics(message.(*metrics.MetricsData), sink)
}

const maxDepth = 100

// Weight is about how much memory Read will take, in bytes. It counts messages,
// since one of two bytes decodes to a hundred or more.
func (r Request) Weight() int {
	const perMessage = 160
	if r.JSON {
		return 2*len(r.Body) + perMessage*bytes.Count(r.Body, []byte("{"))
	}
	return 8*len(r.Body) + perMessage*countMessages(r.Body, r.message().ProtoReflect().Descriptor(), maxDepth)
}

func countMessages(body []byte, of protoreflect.MessageDescriptor, depth int) int {
	count := 1
	for len(body) > 0 && depth > 0 {
		number, kind, n := protowire.ConsumeField(body)
		if n < 0 {
			break // Read will say why
		}
		if field := of.Fields().ByNumber(number); kind == protowire.BytesType && field != nil && field.Message() != nil {
			_, _, tag := protowire.ConsumeTag(body)
			inner, _ := protowire.ConsumeBytes(body[tag:])
			count += countMessages(inner, field.Message(), depth-1)
		}
		body = body[n:]
	}
	return count
}

// maxTags keeps the search for repeats short. No table has as many columns.
const maxTags = 1024

// withAttributes adds attributes to tags, in place of any with the same key.
func withAttributes(tags []sample.Tag, attributes []*common.KeyValue) []sample.Tag {
	for _, attribute := range attributes[:min(len(attributes), maxTags)] {
		tag := sample.Tag{Key: attribute.GetKey(), Value: spell(attribute.GetValue())}
		if i := slices.IndexFunc(tags, func(t sample.Tag) bool { return t.Key == tag.Key }); i >= 0 {
			tags[i] = tag
		} else {
			tags = append(tags, tag)
		}
	}
	return tags
}

// spell writes text as it is, and anything else as JSON.
func spell(value *common.AnyValue) string {
	switch v := native(value).(type) {
	case nil:
		return ""
	case string:
		return v
	default:
		return asJSON(v)
	}
}

func asJSON(value any) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it holds only what JSON can
	return string(bytes.TrimSpace(out.Bytes()))
}

func native(value *common.AnyValue) any {
	switch v := value.GetValue().(type) {
	case *common.AnyValue_StringValue:
		return v.StringValue
	case *common.AnyValue_BoolValue:
		return v.BoolValue
	case *common.AnyValue_IntValue:
		return v.IntValue
	case *common.AnyValue_DoubleValue:
		return finite(v.DoubleValue)
	case *common.AnyValue_BytesValue:
		return base64.StdEncoding.EncodeToString(v.BytesValue)
	case *common.AnyValue_ArrayValue:
		items := []any{}
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, native(item))
		}
		return items
	case *common.AnyValue_KvlistValue:
		return object(v.KvlistValue.GetValues())
	}
	return nil
}

func object(attributes []*common.KeyValue) map[string]any {
	members := map[string]any{}
	for _, attribute := range attributes {
		members[attribute.GetKey()] = native(attribute.GetValue())
	}
	return members
}

// finite spells out the floats that JSON lacks.
func finite(v float64) any {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return strconv.FormatFloat(v, 'g', -1, 64)
	}
	return v
}

// nanos brings a time beyond 63 bits to one that is refused as too late.
func nanos(t uint64) int64 { return int64(min(t, math.MaxInt64)) }
