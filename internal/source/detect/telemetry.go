package detect

import (
	"bytes"
	"strings"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/source/jsonlines"
	"github.com/gputally/gputally/internal/source/otlp"
	"github.com/gputally/gputally/internal/source/promtext"
	"github.com/gputally/gputally/internal/source/stream"
)

// telemetry matches a file of samples.
func telemetry(f *file) reader {
	if f.isDeclaredTable() {
		return nil
	}
	text := f.text
	if otlp.Is(f.top) {
		return f.samplesReader(otlp.Kind, func(s *source.Samples) error { return otlp.ReadFile(text, s) })
	}
	counts := countLines(text)
	switch {
	case counts.isEnough(counts.json) && jsonlines.Is(f.top):
		return f.samplesReader(jsonlines.Kind, func(s *source.Samples) error {
			return jsonlines.Read(text, f.options.Clock(), s)
		})
	case counts.isEnough(counts.influx):
		return f.samplesReader(influx.Kind, func(s *source.Samples) error { return influx.ReadFile(text, s) })
	case counts.isPrometheus():
		return f.samplesReader(promtext.KindOf(text), func(s *source.Samples) error { return readMetrics(text, s) })
	}
	return nil
}

// lineCounts counts the first lines of a file by the format that they fit.
type lineCounts struct {
	// all leaves out blank lines and plain comments.
	all, json, influx, metrics int
	// sureMetrics are the metrics lines that could be of no other format: metadata, or samples with labels.
	sureMetrics int
	// typicalNames are the other metrics lines that have an underscore or a colon, as most names of metrics do.
	typicalNames int
}

func countLines(text *stream.Text) lineCounts {
	const maxLines, maxBytes = 50, 2 << 20
	var counts lineCounts
	inString := false // a string in line protocol may span lines
	for raw := range bytes.Lines(text.Top(maxBytes)) {
		line := string(bytes.TrimSpace(raw))
		if inString {
			inString = !strings.Contains(line, `"`)
			continue
		}
		isMetric, isSureMetric := promtext.IsLine(line)
		isInflux, endsInString := influx.IsLine(line)
		switch {
		case isSureMetric:
			counts.metrics++
			counts.sureMetrics++
		case line == "" || line[0] == '#':
			continue
		case isMetric && strings.HasSuffix(strings.Fields(line)[0], ":"):
			// The name of a metric may end in a colon, but a line such as "period: 5" is YAML.
		case isMetric:
			counts.metrics++
			if strings.ContainsAny(line, "_:") {
				counts.typicalNames++
			}
		case strings.ContainsAny(line[:1], `{}[]"`):
			counts.json++
		case isInflux:
			counts.influx++
			inString = endsInString
		}
		counts.all++
		if counts.all == maxLines {
			break
		}
	}
	return counts
}

// isEnough reports whether count is at least a third of the lines. The others may be a shell prompt, a title or bad
// lines.
func (c lineCounts) isEnough(count int) bool { return count > 0 && 3*count >= c.all }

// isPrometheus asks for more than isEnough, because a line such as "gpu01 8" is a valid sample too.
func (c lineCounts) isPrometheus() bool {
	allHaveTypicalNames := c.all > 0 && c.typicalNames == c.all
	return (c.isEnough(c.metrics) && c.sureMetrics > 0) || allHaveTypicalNames
}

// readMetrics reads Prometheus or OpenMetrics text. If that comes from dcgm-exporter, it also lists the GPUs.
func readMetrics(text *stream.Text, samples *source.Samples) error {
	var scrape dcgm.Scrape
	if bytes.Contains(text.Head, []byte("DCGM_")) {
		samples.Watch = scrape.Add
	}
	err := promtext.Read(text, samples)
	for _, gpu := range scrape.GPUs {
		samples.ListGPU(gpu.Line, gpu.GPU, gpu.Impossible)
	}
	return err
}
