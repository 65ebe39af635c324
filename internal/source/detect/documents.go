package detect

import (
	"bytes"
	"regexp"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
)

var (
	// jsonOpening matches a line that opens a JSON object, or a list of objects.
	jsonOpening = regexp.MustCompile(`(?m)^[ \t]*(\{\s*("|\}|//|$)|\[\s*[{\]])`)
	// yamlListKey matches a top-level key of the YAML that kubectl or Slurm prints.
	yamlListKey = regexp.MustCompile(`(?im)^(- )?(apiVersion: |kind: |(items|jobs|nodes|sinfo|meta):[\s\[])`)
)

func jsonDocuments(f *file) reader {
	start, found := f.jsonStart()
	// `kubectl apply` leaves a line of JSON in an annotation, so JSON after a YAML key is part of the YAML.
	if !found || yamlListKey.Match(f.top[:start.offset]) {
		return nil
	}
	return func(out *source.Result) error {
		out.Layout = append(out.Layout, "JSON")
		f.text.Skip(start.offset)
		router := &itemRouter{options: f.options, out: out}
		if err := document.ReadJSON(f.text, start.line, out, router.read); err != nil {
			return err
		}
		router.finish()
		return nil
	}
}

func yamlDocuments(f *file) reader {
	if _, found := f.documentStart(yamlListKey); !found {
		return nil
	}
	return func(out *source.Result) error {
		out.Layout = append(out.Layout, "YAML")
		router := &itemRouter{options: f.options, out: out, isYAML: true}
		if err := document.ReadYAML(f.text, out, router.read); err != nil {
			return err
		}
		router.finish()
		return nil
	}
}

// itemReader reads the JSON or YAML items of one outside system.
type itemReader interface {
	Read(document.Item) error
	Finish()
}

// itemRouter chooses a reader by the first item of a file, and gives it all the items.
type itemRouter struct {
	options *source.Options
	out     *source.Result
	isYAML  bool
	reader  itemReader
	count   int
}

func (r *itemRouter) read(item document.Item) error {
	if r.reader == nil {
		switch {
		case isFromKubectl(item):
			r.reader = kube.NewReader(r.options, r.out, r.isYAML)
		case isFromSlurm(item):
			r.reader = slurm.NewJSONReader(r.options, r.out)
		default:
			return r.out.Errorf(item.Line,
				"this JSON or YAML is neither Slurm's output nor a kubectl list of pods or nodes")
		}
	}
	r.count++
	if err := r.out.CheckCount(r.count, r.options.MaxRecords); err != nil {
		return err
	}
	return r.reader.Read(item)
}

func (r *itemRouter) finish() {
	if r.reader != nil {
		r.reader.Finish()
	}
}

func isFromKubectl(item document.Item) bool {
	if item.List != "" {
		return item.List == "items"
	}
	return hasKey(item, "metadata") && (hasKey(item, "spec") || hasKey(item, "status"))
}

// isFromSlurm is asked about items that are not from kubectl. Many programs write a list called "jobs", so an item of
// such a list must also have the key job_id. A list of any other name is taken to be Slurm's.
func isFromSlurm(item document.Item) bool {
	isInOtherList := item.List != "" && item.List != "jobs"
	return isInOtherList || item.Envelope || hasKey(item, "job_id")
}

func hasKey(item document.Item, key string) bool {
	return bytes.Contains(bytes.ToLower(item.JSON), []byte(`"`+key+`":`))
}
