package otlp

import (
	"bytes"
	"errors"
	"regexp"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind names a file of OTLP/JSON requests, as the collector's file exporter writes.
const Kind = "otlp-json"

// MaxWeight is the most memory that one request may take.
const MaxWeight = 160 << 20

var signalKey = regexp.MustCompile(`(?m)^\s*\{\s*"resource_?([mM]etrics|[lL]ogs|[sS]pans)"\s*:`)

// Is reports whether a file that starts with top has OTLP/JSON requests.
func Is(top []byte) bool { return signalKey.Match(top) }

// ReadFile reads one request, or several in a row.
func ReadFile(text *stream.Text, samples *source.Samples) error {
	start := signalKey.FindIndex(text.Head)[0] // past a title or a code fence
	text.Skip(start)
	return document.ReadJSON(text, 1+bytes.Count(text.Head[:start], []byte("\n")), samples.Result, func(item document.Item) error {
		request := Request{Body: literal.UTF8(item.JSON), JSON: true, DefaultTime: samples.DefaultTime}
		sink := atLine{samples, item.Line}
		switch signal := signalKey.FindSubmatch(item.JSON); {
		case signal == nil || bytes.EqualFold(signal[1], []byte("spans")):
			sink.Reject(sample.Rejectf(0, sample.Unsupported, "only metrics and logs are stored, and this is neither"))
			return nil
		case bytes.EqualFold(signal[1], []byte("logs")):
			request.Signal = Logs
		}
		if request.Weight() > MaxWeight {
			sink.Reject(sample.Rejectf(0, sample.TooLong, "this request is too large; export smaller batches"))
			return nil
		}
		err := request.Read(sink)
		if errors.As(err, new(Malformed)) {
			sink.Reject(sample.Rejectf(0, sample.BadSyntax, "%v", err))
			return nil
		}
		return err
	})
}

// atLine gives a request's rows the line on which it starts.
type atLine struct {
	sink sample.Sink
	line int
}

func (a atLine) Add(row *sample.Row) error {
	row.Line = a.line
	return a.sink.Add(row)
}

func (a atLine) Reject(r sample.Rejection) {
	r.Line = a.line
	a.sink.Reject(r)
}
