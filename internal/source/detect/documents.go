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

func jsonDocuments(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if at := jsonStart.FindIndex(top(text)); at == nil || len(bytes.TrimSpace(text.Head[:at[0]])) > 0 {
		return nil
	}
	return jsonBelowTitle(text, options, out)
}

func jsonBelowTitle(text *stream.Text, options *source.Options, out *source.Result) func() error {
	at := jsonStart.FindIndex(top(text))
	if at == nil {
		return nil
	}
	return func() error {
		out.Layout = append(out.Layout, "JSON")
		text.Skip(at[0])
		r := &itemRouter{options: options, out: out}
		return r.finish(document.ReadJSON(text, 1+bytes.Count(text.Head[:at[0]], []byte("\n")), out, r.read))
	}
}

func yamlDocuments(text *stream.Text, options *source.Options, out *source.Result) func() error {
	if !yamlKey.Match(top(text)) {
		return nil
	}
	// The title of an export may have a line such as "Kind: monthly".
	if layout, known := findHeader(text, options); known >= 3 && layout.Separator() != "" {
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
