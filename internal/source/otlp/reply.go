package otlp

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Response returns the body of an answer with status 200. If any data points or log records were rejected, it reports a
// partial success.
func (r Request) Response(rejected int, message string) []byte {
	if r.JSON {
		return r.jsonResponse(rejected, message)
	}
	if rejected == 0 {
		return nil
	}
	const partialSuccessField = 1
	out := protowire.AppendTag(nil, partialSuccessField, protowire.BytesType)
	return protowire.AppendBytes(out, encodeNumberAndText(rejected, message))
}

func (r Request) jsonResponse(rejected int, message string) []byte {
	if rejected == 0 {
		return []byte("{}")
	}
	countKey := "rejectedDataPoints"
	if r.Signal == Logs {
		countKey = "rejectedLogRecords"
	}
	partialSuccess := map[string]string{countKey: strconv.Itoa(rejected), "errorMessage": message}
	return []byte(asJSON(map[string]any{"partialSuccess": partialSuccess}))
}

// Failure returns the body of an answer with any other status. That is a google.rpc.Status, whose code OTLP/HTTP does
// not use.
func (r Request) Failure(message string) []byte {
	const codeUnknown = 2
	if r.JSON {
		return []byte(asJSON(map[string]any{"code": codeUnknown, "message": message}))
	}
	return encodeNumberAndText(codeUnknown, message)
}

// encodeNumberAndText encodes a protobuf message with a number in field 1 and a string in field 2. A partial success
// and a status both have that form.
func encodeNumberAndText(number int, text string) []byte {
	out := protowire.AppendTag(nil, 1, protowire.VarintType)
	out = protowire.AppendVarint(out, uint64(number))
	out = protowire.AppendTag(out, 2, protowire.BytesType)
	return protowire.AppendString(out, text)
}
