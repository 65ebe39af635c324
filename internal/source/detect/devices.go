package detect

import (
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/amdsmi"
	"github.com/gputally/gputally/internal/source/kernellog"
	"github.com/gputally/gputally/internal/source/nvidiasmi"
)

// gpuToolOutput matches what nvidia-smi, rocm-smi or amd-smi printed.
func gpuToolOutput(f *file) reader {
	text, options := f.text, f.options
	if nvidiasmi.IsXML(f.top) {
		return f.samplesReader(nvidiasmi.KindXML, func(s *source.Samples) error {
			return nvidiasmi.ReadXML(text, options.Zone, s)
		})
	}
	if kind := amdsmi.KindOf(f.top, text.Head); kind != "" {
		return f.samplesReader(kind, func(s *source.Samples) error { return amdsmi.Read(text, s) })
	}
	if nvidiasmi.IsSummary(f.top) {
		return f.samplesReader(nvidiasmi.KindSummary, func(s *source.Samples) error {
			return nvidiasmi.ReadSummary(text, options.Zone, s)
		})
	}
	if nvidiasmi.IsDmon(f.top) {
		return f.samplesReader(nvidiasmi.KindDmon, func(s *source.Samples) error {
			return nvidiasmi.ReadDmon(text, options.Zone, s)
		})
	}
	// With --map or --nodes, the user says that a table is one of jobs or nodes, whatever its columns are called.
	header := nvidiasmi.FindHeader(text.Head, options.Columns)
	if header != nil && len(options.Map) == 0 && !options.WantNodes {
		return f.samplesReader(header.Kind, func(s *source.Samples) error {
			return nvidiasmi.ReadTable(text, header, options.Clock(), s)
		})
	}
	if nvidiasmi.IsList(f.top) {
		return f.samplesReader(nvidiasmi.KindList, func(s *source.Samples) error { return nvidiasmi.ReadList(text, s) })
	}
	return nil
}

func kernelLog(f *file) reader {
	if !kernellog.Is(f.text.Head, f.top) {
		return nil
	}
	return func(out *source.Result) error { return kernellog.Read(f.text, f.options.Zone, out) }
}
