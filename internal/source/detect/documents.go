package detect

import (
	"bytes"
	"errors"
	"regexp"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/stream"
)

var (
	jsonStart = regexp.MustCompile(`(?m)^[ \t]*(\{\s*("|\}|//|$)|\[\s*[{\]])`)
	yamlKey   = regexp.MustCompile(`(?im)^(- )?(apiVersion: |kind: |(items|jobs|nodes|sinfo|meta):[\s\[])`)
)

// lineOf returns the line on which pattern first matches the top of text, and
// the offset of that line, unless the match is really inside a table: in a cell
// with line breaks, or in a title such as "Kind: monthly".
func lineOf(pattern *regexp.Regexp, text *stream.Text, options *source.Options) (line, offset int, found bool) {
	at := pattern.FindIndex(top(text))
	if at == nil {
		return 0, 0, false
	}
	line = 1 + bytes.Count(text.Head[:at[0]], []byte("\n"))
	if hasKnownHeader(text, options) {
		return 0, 0, false
	}
	return line, at[0], !slurm.LooksLikeRows(text.Head[:at[0]])
}

func jsonDocuments(text *stream.Text, options *source.Options, out *source.Result) func() error {
	line, offset, found := lineOf(jsonStart, text, options)
	// kubectl apply leaves a line of JSON in an annotation of the YAML.
	if !found || yamlKey.Match(text.Head[:offset]) {
		return nil
	}
	return func() error {
		out.Layout = append(out.Layout, "JSON")
		text.Skip(offset)
		r := &itemRouter{options: options, out: out}
		return r.finish(document.ReadJSON(text, line, out, r.read))
	}
}

func yamlDocuments(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if _, _, found := lineOf(yamlKey, text, options); !found {
		return nil
	}
	return func() error {
		out.Layout = append(out.Layout, "YAML")
		r := &itemRouter{options: options, out: out, isYAML: true}
		return r.finish(document.ReadYAML(text, out, r.read))
	}
}

// itemReader reads the items of one outside system.
type itemReader interface {
	Read(document.Item) error
	Finish()
}

// itemRouter gives all the items of a file to the reader that its first one fits.
type itemRouter struct {
	options *source.Options
	out     *source.Result
	isYAML  bool
	reader  itemReader
	count   int
}

var errUnknownDocument = errors.New("this JSON or YAML is neither Slurm's output nor a kubectl list of pods or nodes")

func (r *itemRouter) read(item document.Item) error {
	if r.reader == nil {
		has := func(key string) bool { return bytes.Contains(bytes.ToLower(item.JSON), []byte(`"`+key+`":`)) }
		switch {
		case item.List == "items" || item.List == "" && has("metadata") && (has("spec") || has("status")):
			r.reader = kube.NewReader(r.options, r.out, r.isYAML)
		case item.List != "" && item.List != "jobs" || item.Envelope || has("job_id"):
			r.reader = slurm.NewJSONReader(r.options, r.out)
		default:
			return r.out.Errorf(item.Line, "%v", errUnknownDocument)
		}
	}
	r.count++
	if err := r.out.CheckCount(r.count, r.options.MaxRecords); err != nil {
		return err
	}
	return r.reader.Read(item)
}

func (r *itemRouter) finish(err error) error {
	if err == nil && r.reader != nil {
		r.reader.Finish()
	}
	return err
}
