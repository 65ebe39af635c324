package detect

import (
	"bytes"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/amdsmi"
	"github.com/gputally/gputally/internal/source/kernellog"
	"github.com/gputally/gputally/internal/source/nvidiasmi"
	"github.com/gputally/gputally/internal/source/promtext"
	"github.com/gputally/gputally/internal/source/stream"
)

// deviceCapture is what a GPU's own tool printed.
func deviceCapture(text *stream.Text, options *source.Options, out *source.Result) func() error {
	var kind string
	var read func(*source.Samples) error
	header := nvidiasmi.FindHeader(text.Head, options.Columns)
	switch amd := amdsmi.KindOf(top(text), text.Head); {
	case nvidiasmi.IsXML(top(text)):
		kind, read = nvidiasmi.KindXML, func(s *source.Samples) error { return nvidiasmi.ReadXML(text, options.Zone, s) }
	case amd != "":
		kind, read = amd, func(s *source.Samples) error { return amdsmi.Read(text, s) }
	case nvidiasmi.IsSummary(top(text)):
		kind, read = nvidiasmi.KindSummary, func(s *source.Samples) error { return nvidiasmi.ReadSummary(text, options.Zone, s) }
	case nvidiasmi.IsDmon(top(text)):
		kind, read = nvidiasmi.KindDmon, func(s *source.Samples) error { return nvidiasmi.ReadDmon(text, options.Zone, s) }
	case header != nil && len(options.Map) == 0 && !options.WantNodes:
		kind, read = header.Kind, func(s *source.Samples) error { return nvidiasmi.ReadTable(text, header, options.Clock(), s) }
	case nvidiasmi.IsList(top(text)):
		kind, read = nvidiasmi.KindList, func(s *source.Samples) error { return nvidiasmi.ReadList(text, s) }
	default:
		return nil
	}
	return func() error { return source.ReadSamples(kind, options, out, read) }
}

// readMetrics also lists the GPUs, if the text is dcgm-exporter's.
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

// kernelLog comes after the formats that could quote an Xid, in a job's comment or a log sample.
func kernelLog(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if !kernellog.Is(text.Head, top(text)) || hasKnownHeader(text, options) {
		return nil
	}
	return func() error { return kernellog.Read(text, options.Zone, out) }
}
