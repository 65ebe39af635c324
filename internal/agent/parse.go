package agent

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/amdsmi"
	"github.com/gputally/gputally/internal/source/nvidiasmi"
	"github.com/gputally/gputally/internal/source/promtext"
	"github.com/gputally/gputally/internal/source/stream"
)

// The agent knows which format each tool prints, so it calls that format's reader directly. Package detect would
// link every other reader into the agent's binary.

// parser reads one format, and lists the GPUs in out.
type parser func(text *stream.Text, options *source.Options, out *source.Result) error

const maxOutputBytes = 16 << 20

// parseCensus reads the output of a tool. The census is complete only if all the output was understood.
func parseCensus(tool string, output io.Reader, parse parser) (device.PollResult, error) {
	options := &source.Options{Zone: time.Local}
	result := source.NewResult(tool)
	err := parseOutput(output, parse, options, result)
	result.Finish(options)
	switch {
	case err != nil:
		if !errors.As(err, new(fleet.Problem)) {
			err = result.Errorf(0, "%v", err) // This adds the tool's name.
		}
	case len(result.Problems) > 0:
		err = result.Problems[0]
	case len(result.Devices) == 0:
		err = device.ErrNoGPUs
	}
	return device.PollResult{GPUs: result.Devices, Impossible: result.RejectedReadings, Complete: err == nil}, err
}

func parseOutput(output io.Reader, parse parser, options *source.Options, out *source.Result) error {
	text, err := stream.Open(output, maxOutputBytes)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(text.Head)) == 0 {
		return errors.New("the output is empty")
	}
	return parse(text, options, out)
}

// topOf returns as much of a text as is needed to recognise its format.
func topOf(text *stream.Text) []byte {
	const topBytes = 8 << 10
	return text.Head[:min(len(text.Head), topBytes)]
}

func parseNvidiaXML(text *stream.Text, options *source.Options, out *source.Result) error {
	if !nvidiasmi.IsXML(topOf(text)) {
		return errors.New("the output is not the XML that was asked for")
	}
	return source.ReadSamples(nvidiasmi.KindXML, options, out, func(samples *source.Samples) error {
		return nvidiasmi.ReadXML(text, options.Zone, samples)
	})
}

func parseAMDJSON(text *stream.Text, options *source.Options, out *source.Result) error {
	kind := amdsmi.KindOf(topOf(text), text.Head)
	if kind == "" {
		return errors.New("the output is not a JSON list of GPUs")
	}
	return source.ReadSamples(kind, options, out, func(samples *source.Samples) error {
		return amdsmi.Read(text, samples)
	})
}

// parseDCGMPage reads dcgm-exporter's metrics. It lists no GPUs for any other page.
func parseDCGMPage(text *stream.Text, options *source.Options, out *source.Result) error {
	if !bytes.Contains(text.Head, []byte("DCGM_")) {
		return nil
	}
	return source.ReadSamples(promtext.KindOf(text), options, out, func(samples *source.Samples) error {
		var scrape dcgm.Scrape
		samples.Watch = scrape.Add
		err := promtext.Read(text, samples)
		for _, gpu := range scrape.GPUs {
			samples.ListGPU(gpu.Line, gpu.GPU, gpu.Impossible)
		}
		return err
	})
}
