package detect

import (
	"bytes"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/source/jsonlines"
	"github.com/gputally/gputally/internal/source/otlp"
	"github.com/gputally/gputally/internal/source/promtext"
	"github.com/gputally/gputally/internal/source/stream"
)

// votes counts the first lines of a file by the format that they fit.
type votes struct{ lines, influx, metrics, sureMetrics, json, metricNames int }

func vote(text *stream.Text) (v votes) {
	const enough = 50
	inString := false
	for raw := range bytes.Lines(text.Head[:min(len(text.Head), 2<<20)]) {
		line := string(bytes.TrimSpace(raw))
		if inString {
			inString = !strings.Contains(line, `"`)
			continue
		}
		isMetric, surely := promtext.IsLine(line)
		isInflux, open := influx.IsLine(line)
		switch {
		case surely:
			v.metrics, v.sureMetrics = v.metrics+1, v.sureMetrics+1
		case line == "" || line[0] == '#':
			continue
		case isMetric && strings.HasSuffix(strings.Fields(line)[0], ":"):
			// A metric's name may end in a colon, but that is YAML.
		case isMetric:
			if v.metrics++; strings.ContainsAny(line, "_:") {
				v.metricNames++
			}
		case strings.ContainsAny(line[:1], `{}[]"`):
			v.json++
		case isInflux:
			v.influx, inString = v.influx+1, open
		}
		if v.lines++; v.lines == enough {
			break
		}
	}
	return v
}

// telemetry is a file of samples. A third of its first lines must agree, since a
// shell prompt, a title or bad lines may be among them.
func telemetry(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if options.WantNodes || len(options.Columns) > 0 {
		return nil
	}
	var kind string
	var read func(*source.Samples) error
	v := vote(text)
	switch most := func(count int) bool { return count > 0 && 3*count >= v.lines }; {
	case otlp.Is(top(text)):
		kind, read = otlp.Kind, func(s *source.Samples) error { return otlp.ReadFile(text, s) }
	case most(v.json) && jsonlines.Is(top(text)):
		kind, read = jsonlines.Kind, func(s *source.Samples) error { return jsonlines.Read(text, options.Clock(), s) }
	case most(v.influx):
		kind, read = influx.Kind, func(s *source.Samples) error { return influx.ReadFile(text, s) }
	case most(v.metrics) && v.sureMetrics > 0, v.lines > 0 && v.metricNames == v.lines:
		kind, read = promtext.KindOf(text), func(s *source.Samples) error { return readMetrics(text, s) }
	default:
		return nil
	}
	if hasKnownHeader(text, options) { // some rows of a table can happen to fit
		return nil
	}
	return func() error { return source.ReadSamples(kind, options, out, read) }
}
