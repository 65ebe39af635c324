// Package kube makes records of Kubernetes' objects: from what kubectl prints, from a
// watch of an API server, and from the history of kube-state-metrics.
package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/text/literal"
)

// The kinds of file that this package reads.
const (
	KindPods  = "kubernetes-pods"
	KindNodes = "kubernetes-nodes"
)

// Reader reads the items of kubectl's JSON and YAML output.
type Reader struct {
	options *source.Options
	out     *source.Result
	clock   *literal.Clock
	shared  fleet.Interner
	// lists are those of the file, of which the last is being read.
	lists   []*list
	catalog *catalog
	err     error // the first bad time of the current item
	// YAML has no closing bracket to show that a list is whole.
	isYAML bool
	// remark takes the warnings about objects that come from no file.
	remark func(text string)
}

// NewReader returns a reader that adds to out.
func NewReader(options *source.Options, out *source.Result, isYAML bool) *Reader {
	return &Reader{options: options, out: out, clock: options.Clock(), isYAML: isYAML, lists: []*list{newList()}, catalog: newCatalog()}
}

// Read reads a pod, a node, a resource claim, a resource slice or the list around them.
func (r *Reader) Read(item document.Item) error {
	var o object
	err := item.Decode(&o)
	kind := literal.Key(string(o.Kind))
	r.err = nil
	switch {
	case item.Envelope:
		r.readEnvelope(&o, item.Line, err)
		return nil
	case kind == "resourceclaim":
		err = r.readClaim(item)
	case kind == "resourceslice":
		err = r.readSlice(item)
	case kind != "" && kind != "pod" && kind != "node":
		r.out.Skip("objects that are neither pods nor nodes")
		r.out.Remark(item.Line, "objects that are neither pods nor nodes are ignored")
		err = nil
	case err != nil:
	case kind == "node" || kind == "" && o.Status.Capacity != nil:
		err = r.readNode(&o)
	default:
		err = r.readPod(&o)
	}
	if err != nil && o.Metadata.Name != "" {
		err = fmt.Errorf("%.100s: %w", o.Metadata.Name, err)
	}
	if err != nil {
		r.list().isFlawed = true
	}
	return r.out.Done(item.Line, err)
}

func (r *Reader) readEnvelope(o *object, line int, err error) {
	switch {
	case err != nil:
		r.out.Problem(line, err.Error())
	case o.Metadata.Continue != "":
		r.out.Warn("this is only one page of a longer list.")
	case r.isYAML && o.APIVersion != "" && o.Kind == "":
		r.out.Problem(line, `the list lacks the "kind: List" that kubectl ends it with, so the file is cut off`)
	default:
		r.list().isWhole = true
	}
	r.lists = append(r.lists, newList())
}

// Finish is called after the last item.
func (r *Reader) Finish() {
	r.keepLists()
	hasPods := slices.ContainsFunc(r.lists, func(l *list) bool { return len(l.namespaces) > 0 })
	if !hasPods && (len(r.out.Records.Nodes) > 0 || r.options.WantNodes) {
		r.out.Kind = KindNodes
		return
	}
	r.out.Kind = KindPods
	// It names no file, so that a hundred lists give one warning.
	r.out.Warnings = append(r.out.Warnings, "A pod list lacks the pods that were deleted before it was taken, so the bill may be low. Take lists often, and give them all.")
	r.out.AllHistory = true
}

// time reads a time of the current item, and notes that the file mentions it.
func (r *Reader) time(field string, value scalar) fleet.Time {
	// A container that never ran reports the start of the epoch, or of the era.
	if strings.HasPrefix(string(value), "1970-01-01T00:00:00") || strings.HasPrefix(string(value), "0001-") {
		return fleet.NoTime
	}
	moment, err := r.clock.Parse([]byte(value))
	if err != nil {
		r.err = cmp.Or(r.err, fmt.Errorf("%s: %w", field, err))
	}
	r.out.Mention(moment.Early)
	if moment.Early <= r.out.Horizon {
		r.list().latest = max(r.list().latest, moment.Early)
	}
	return moment.Early
}

// firstOf returns the value of the first of keys that is set.
func firstOf(values map[string]scalar, keys ...string) string {
	for _, key := range keys {
		if value := values[key]; value != "" {
			return string(value)
		}
	}
	return ""
}
