package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	common "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/gputally/gputally/internal/model/sample"
)

// maxAttributes keeps the search for repeated keys short. No table has that many columns.
const maxAttributes = 1024

// withAttributes adds attributes to tags. An attribute replaces any tag that has the same key.
func withAttributes(tags []sample.Tag, attributes []*common.KeyValue) []sample.Tag {
	for _, attribute := range attributes[:min(len(attributes), maxAttributes)] {
		tag := sample.Tag{Key: attribute.GetKey(), Value: textOf(attribute.GetValue())}
		if i := slices.IndexFunc(tags, func(t sample.Tag) bool { return t.Key == tag.Key }); i >= 0 {
			tags[i] = tag
		} else {
			tags = append(tags, tag)
		}
	}
	return tags
}

// textOf returns a string as it is, and any other value as JSON.
func textOf(value *common.AnyValue) string {
	switch v := goValue(value).(type) {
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
	_ = encoder.Encode(value) // callers pass only what JSON can hold
	return string(bytes.TrimSpace(out.Bytes()))
}

// goValue converts a value to plain Go types that encoding/json can write.
func goValue(value *common.AnyValue) any {
	switch v := value.GetValue().(type) {
	case *common.AnyValue_StringValue:
		return v.StringValue
	case *common.AnyValue_BoolValue:
		return v.BoolValue
	case *common.AnyValue_IntValue:
		return v.IntValue
	case *common.AnyValue_DoubleValue:
		return jsonFloat(v.DoubleValue)
	case *common.AnyValue_BytesValue:
		return base64.StdEncoding.EncodeToString(v.BytesValue)
	case *common.AnyValue_ArrayValue:
		items := []any{}
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, goValue(item))
		}
		return items
	case *common.AnyValue_KvlistValue:
		return goMap(v.KvlistValue.GetValues())
	}
	return nil
}

func goMap(attributes []*common.KeyValue) map[string]any {
	members := map[string]any{}
	for _, attribute := range attributes {
		members[attribute.GetKey()] = goValue(attribute.GetValue())
	}
	return members
}

// jsonFloat returns NaN and the infinities as strings, because JSON has no such numbers.
func jsonFloat(v float64) any {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return strconv.FormatFloat(v, 'g', -1, 64)
	}
	return v
}
