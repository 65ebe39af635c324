// Package detect tells what a file is from its content, and reads it.
package detect

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/flightrecorder"
	"github.com/gputally/gputally/internal/source/jsonlines"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/pbs"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/words"
)

// The kinds of file that no source package reads.
const (
	KindUnknown   = "unknown"
	KindPriceBook = "price-book"
)

// format is one family of files: it returns the way to read text, or nil if
// text is not of that family.
type format func(text *stream.Text, options *source.Options, out *source.Result) func() error

// formats are tried in order. Add a source here.
var formats = []format{training, priceBook, pbsLog, telemetry, deviceCapture, jsonDocuments, scontrol, yamlDocuments, kernelLog, namedTable, sinfo, otherTable}

// Read reads a whole file. It always returns a result, which says what is known
// of the file even when the error, a fleet.Problem, says that it cannot be used.
// Text beyond maxBytes is refused; 0 is no limit.
func Read(name string, in io.Reader, maxBytes int64, options source.Options) (*source.Result, error) {
	out := source.NewResult(name)
	out.Kind = KindUnknown
	if options.Now != 0 {
		out.Horizon = fleet.Horizon(options.Now)
	}
	err := read(in, maxBytes, &options, out)
	if problem := (fleet.Problem{}); err != nil && !errors.As(err, &problem) {
		err = out.Errorf(0, "%v", err)
	}
	if err == nil && out.Report.Records+out.Unreadables == 0 && out.PriceBook == nil {
		out.Warn("there are no records in it.")
	}
	out.Finish(&options)
	return out, err
}

func read(in io.Reader, maxBytes int64, options *source.Options, out *source.Result) error {
	text, err := stream.Open(in, maxBytes)
	if err != nil {
		return err
	}
	out.Layout = append(out.Layout, text.Layout...)
	switch {
	case text.Pickle:
		return flightrecorder.ReadPickle(text, out)
	case text.Zip:
		return readWorkbook(text, options, out)
	case len(bytes.TrimSpace(text.Head)) == 0:
		return errors.New("the file is empty")
	}
	err = readText(text, options, out)
	if err != nil && text.Whole && out.Report.Records == 0 && !slices.Contains(preciseKinds, out.Kind) {
		return cmp.Or(whatItIs(top(text)), err)
	}
	return err
}

// preciseKinds are told so surely that their readers' own errors stand.
var preciseKinds = []string{KindPriceBook, slurm.KindSacct, slurm.KindSacctJSON, kube.KindPods, kube.KindNodes}

func readText(text *stream.Text, options *source.Options, out *source.Result) error {
	for _, recognise := range formats {
		if read := recognise(text, options, out); read != nil {
			return read()
		}
	}
	return errors.New("this is not a kind of file that gputally reads: sacct, sinfo or `scontrol show node` output, " +
		"a PBS accounting log, a kubectl list of pods or nodes, a table or workbook of jobs or nodes, a price book, " +
		"training steps or traces, a flight recorder's dump, nccl-tests output, " +
		"nvidia-smi, rocm-smi or amd-smi output, a kernel log, or telemetry as line protocol, JSON lines, OTLP/JSON, Prometheus or OpenMetrics text. " +
		"A table needs its header in the first 100 lines, with at most 2,000 columns")
}

// top is as much of a file as its title and header can take.
func top(text *stream.Text) []byte { return text.Head[:min(len(text.Head), 8<<10)] }

var (
	priceBookKey = regexp.MustCompile(`(?im)^(\{\s*| {0,4})"?(prices|rates?|currency|slurm_mig)"?\s*:(\s|\[|")`)
	priceKey     = regexp.MustCompile(`(?i)\b(prices|rates?|cost|slurm_mig)"?\s*:`)
	scontrolJob  = regexp.MustCompile(`(?m)^JobId=\d`)
)

func priceBook(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if !text.Whole || !priceBookKey.Match(top(text)) || !priceKey.Match(top(text)) || yamlKey.Match(top(text)) || jsonlines.Is(top(text)) {
		return nil
	}
	return func() error {
		out.Kind = KindPriceBook
		book, err := pricing.Parse(out.File, text.Head, options.Zone)
		if err == nil {
			out.PriceBook, out.Report.Records = slices.Clone(text.Head), book.Entries()
			out.Layout = append(out.Layout, words.Count(book.Entries(), "price")+" in "+book.Currency.Code)
		}
		return err
	}
}

func pbsLog(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if !pbs.Is(top(text)) {
		return nil
	}
	return func() error { return pbs.Read(text, options, out) }
}

func scontrol(text *stream.Text, options *source.Options, out *source.Result) func() error {
	switch {
	case scontrolJob.Match(top(text)):
		return func() error {
			return errors.New("this is `scontrol show job`, which forgets finished jobs; use: " + slurm.Command)
		}
	case slurm.IsScontrol(text.Head):
		return func() error { return slurm.ReadScontrol(text, options, out) }
	}
	return nil
}

func sinfo(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if slurm.LooksLikeRows(text.Head) || !slurm.IsSinfo(text.Head, options.WantNodes) {
		return nil
	}
	return func() error { return slurm.ReadSinfo(text, out) }
}
