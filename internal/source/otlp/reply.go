package otlp

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Response is the body that answers the request with status 200. If any points
// or records were rejected, it reports a partial success.
func (r Request) Response(rejected int, message string) []byte {
	switch {
	case r.JSON && rejected == 0:
		return []byte("{}")
	case r.JSON:
		count := map[Signal]string{Metrics: "rejectedDataPoints", Logs: "rejectedLogRecords"}[r.Signal]
		return []byte(asJSON(map[string]any{"partialSuccess": map[string]string{count: strconv.Itoa(rejected), "errorMessage": message}}))
	case rejected == 0:
		return nil
	}
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), numberAndText(rejected, message))
}

// Failure is the body of any other status: a google.rpc.Status, whose code
// OTLP/HTTP leaves unused.
func (r Request) Failure(message string) []byte {
	const unknown = 2
	if r.JSON {
		return []byte(asJSON(map[string]any{"code": unknown, "message": message}))
	}
	return numberAndText(unknown, message)
}

// numberAndText encodes fields 1 and 2, which is all that either reply has.
func numberAndText(number int, text string) []byte {
	out := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(number))
	return protowire.AppendString(protowire.AppendTag(out, 2, protowire.BytesType), text)
}
