// Package otlp reads OpenTelemetry metrics and logs, in protobuf or JSON.
//
// A [Request] is the body of one OTLP/HTTP export. Its Read method turns each data point (metrics.go) or log record
// (logs.go) into a row, and its Response and Failure methods encode the answer. [ReadFile] reads the requests that the
// collector's file exporter writes.
package otlp

import (
	"bytes"
	"fmt"
	"math"

	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gputally/gputally/internal/model/sample"
)

// Signal says whether a request has metrics or logs.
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
	// JSON is set if the body is JSON instead of protobuf.
	JSON bool
	// DefaultTime is the time of log records that have none.
	DefaultTime int64
}

// Malformed is the error for a body that cannot be decoded. None of its rows have been read.
type Malformed struct{ error }

// maxDepth limits the nesting of messages.
const maxDepth = 100

// newMessage returns a message that has the same wire form as the signal's export request. The package of the request
// itself would bring in gRPC.
func (r Request) newMessage() proto.Message {
	if r.Signal == Logs {
		return new(logs.LogsData)
	}
	return new(metrics.MetricsData)
}

// Read gives sink a row for each data point or log record.
func (r Request) Read(sink sample.Sink) error {
	message := r.newMessage()
	if err := r.unmarshal(message); err != nil {
		return Malformed{fmt.Errorf("the body is not an OTLP request: %w", err)}
	}
	if data, ok := message.(*logs.LogsData); ok {
		return r.readLogs(data, sink)
	}
	return readMetrics(message.(*metrics.MetricsData), sink)
}

func (r Request) unmarshal(into proto.Message) error {
	if r.JSON {
		return protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(r.Body, into)
	}
	return proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}.Unmarshal(r.Body, into)
}

// MaxWeight is the most memory that one request may take.
const MaxWeight = 160 << 20

// Weight estimates how much memory Read will take, in bytes. It counts the messages in the body too, because a message
// of two bytes decodes to a hundred or more.
func (r Request) Weight() int {
	const (
		perMessage      = 160
		perJSONByte     = 2
		perProtobufByte = 8
	)
	if r.JSON {
		return perJSONByte*len(r.Body) + perMessage*bytes.Count(r.Body, []byte("{"))
	}
	descriptor := r.newMessage().ProtoReflect().Descriptor()
	return perProtobufByte*len(r.Body) + perMessage*countMessages(r.Body, descriptor, maxDepth)
}

// countMessages counts a protobuf message and those inside it, without decoding them.
func countMessages(body []byte, descriptor protoreflect.MessageDescriptor, depthLeft int) int {
	count := 1
	for len(body) > 0 && depthLeft > 0 {
		number, wireType, size := protowire.ConsumeField(body)
		if size < 0 {
			break // the body is malformed, which Read will report
		}
		field := descriptor.Fields().ByNumber(number)
		if wireType == protowire.BytesType && field != nil && field.Message() != nil {
			_, _, tagSize := protowire.ConsumeTag(body)
			inner, _ := protowire.ConsumeBytes(body[tagSize:])
			count += countMessages(inner, field.Message(), depthLeft-1)
		}
		body = body[size:]
	}
	return count
}

// signedNanos converts a time. One that needs more than 63 bits becomes the largest, and is later refused as too late.
func signedNanos(t uint64) int64 { return int64(min(t, math.MaxInt64)) }
