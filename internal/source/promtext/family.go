package promtext

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// suffixes are what the samples of each type of family add to its name.
var suffixes = map[string][]string{
	"counter": {"_total", "_created"}, "gauge": {""}, "unknown": {""}, "info": {"_info"}, "stateset": {""},
	"summary": {"", "_count", "_sum", "_created"}, "histogram": {"_bucket", "_count", "_sum", "_created"},
	"gaugehistogram": {"_bucket", "_gcount", "_gsum"},
}

// families holds a file to the rules that OpenMetrics has between lines.
type families struct {
	claimed map[string]bool // the names that earlier families use
	family
	// late takes an error that shows only after the line that it belongs to.
	late func(line int, err error)
}

type family struct {
	name, kind, unit string
	declared         []string // HELP, TYPE and UNIT, as they came
	sampled          bool

	groups    map[string]bool // the label sets so far, less the label that the type adds
	group     string
	time      string
	histogram histogram
}

func (f *families) start(name string) error {
	f.end()
	f.family = family{name: name, kind: "unknown", groups: map[string]bool{}}
	if f.claimed[name] {
		return fmt.Errorf("the name %.80q was used before; the lines of a family must be together", name)
	}
	return nil
}

func (f *families) end() {
	f.endHistogram()
	for _, suffix := range append(suffixes[f.kind], "") {
		f.claimed[f.name+suffix] = true
	}
}

func (f *families) endHistogram() {
	if err := f.histogram.check(); err != nil {
		f.late(f.histogram.line, fmt.Errorf("%.80s: %w", f.name, err))
	}
	f.histogram = histogram{}
}

func (f *families) metadata(line string) error {
	parts := strings.SplitN(line, " ", 4)
	if len(parts) < 4 || parts[0] != "#" || !slices.Contains([]string{"HELP", "TYPE", "UNIT"}, parts[1]) {
		return errors.New("OpenMetrics has no comments: expected # HELP, # TYPE or # UNIT, a name, a space and the text")
	}
	what, name, text := parts[1], parts[2], parts[3]
	if s := (scanner{name, true}); s.name(true) != name || name == "" {
		return fmt.Errorf("%.80q is not the name of a metric", name)
	}
	if name != f.name {
		if err := f.start(name); err != nil {
			return err
		}
	}
	if f.sampled || slices.Contains(f.declared, what) {
		return fmt.Errorf("the %s of %.80s must come once, before its samples", what, name)
	}
	switch f.declared = append(f.declared, what); what {
	case "TYPE":
		if suffixes[text] == nil {
			return fmt.Errorf("%.40q is not a type", text)
		}
		if f.kind = text; slices.ContainsFunc(suffixes[text], func(suffix string) bool { return f.claimed[name+suffix] }) {
			return fmt.Errorf("the samples of %.80s would have the name of an earlier family", name)
		}
	case "UNIT":
		if f.unit = text; text != "" && !strings.HasSuffix(name, "_"+text) {
			return fmt.Errorf("the name %.80s does not end with its unit, %.40q", name, text)
		}
	}
	if f.unit != "" && (f.kind == "info" || f.kind == "stateset") {
		return fmt.Errorf("a family of type %s has no unit", f.kind)
	}
	return nil
}

func (f *families) point(p *point, line int) error {
	suffix, ok := strings.CutPrefix(p.name, f.name)
	if !ok || !slices.Contains(suffixes[f.kind], suffix) {
		if err := f.start(p.name); err != nil {
			return err
		}
		suffix = ""
	}
	f.sampled = true
	if err := f.checkValue(p, suffix); err != nil {
		return fmt.Errorf("%.80s: %w", p.name, err)
	}
	if err := f.checkOrder(p); err != nil {
		return fmt.Errorf("%.80s: %w", p.name, err)
	}
	if strings.HasSuffix(f.kind, "histogram") {
		return f.histogram.add(p, suffix, line)
	}
	return nil
}

func (f *family) checkValue(p *point, suffix string) error {
	_, hasState := p.label(f.name)
	quantileText, _ := p.label("quantile")
	quantile, badQuantile := number(quantileText)
	switch isQuantile := f.kind == "summary" && suffix == ""; {
	case p.exemplar && suffix != "_total" && suffix != "_bucket":
		return errors.New("only counters and buckets have exemplars")
	case suffix != "" && suffix != "_created" && math.IsNaN(p.value):
		return errors.New("it cannot be NaN")
	case (isQuantile || suffix != "" && suffix != "_created" && suffix != "_gsum") && p.value < 0:
		return errors.New("it cannot be negative")
	case slices.Contains([]string{"_bucket", "_count", "_gcount"}, suffix) && (p.value != math.Trunc(p.value) || math.IsInf(p.value, 0)):
		return errors.New("a count must be a whole number")
	case isQuantile && (badQuantile != nil || math.IsNaN(quantile) || quantile < 0 || quantile > 1):
		return errors.New("it needs a quantile label from 0 to 1")
	case f.kind == "info" && p.value != 1:
		return errors.New("the value of an info is 1")
	case f.kind == "stateset" && (!hasState || p.value != 0 && p.value != 1):
		return errors.New("a state needs a label with the family's name, and the value 0 or 1")
	}
	return nil
}

func (f *families) checkOrder(p *point) error {
	if f.kind == "info" {
		return nil // its own labels cannot be told from those of what it describes
	}
	added := map[string]string{"summary": "quantile", "histogram": "le", "gaugehistogram": "le", "stateset": f.name}[f.kind]
	group := "{"
	for _, label := range p.labels {
		if label.Key != added && label.Value != "" {
			group += label.Key + "\xff" + label.Value + "\xff"
		}
	}
	before, _ := number(f.time) // both were checked, or are ""
	now, _ := number(p.time)
	switch {
	case group != f.group && f.groups[group]:
		return errors.New("the samples of one set of labels must be together")
	case group == f.group && (f.time == "") != (p.time == ""):
		return errors.New("the samples of one set of labels must all have timestamps, or none")
	case group == f.group && now < before:
		return errors.New("its timestamps must not go backwards")
	case group != f.group || now != before:
		f.endHistogram()
	}
	f.group, f.time, f.groups[group] = group, p.time, true
	return nil
}

// histogram is the samples of one set of labels at one time.
type histogram struct {
	line                          int // of the first; 0 if there is none
	buckets                       int
	bound, total, count, sum      float64
	hasCount, hasSum, hasNegative bool
	isGauge                       bool
}

func (h *histogram) add(p *point, suffix string, line int) error {
	if h.line == 0 {
		h.line = line
	}
	switch suffix {
	case "_count", "_gcount":
		h.count, h.hasCount = p.value, true
	case "_sum", "_gsum":
		h.sum, h.hasSum, h.isGauge = p.value, true, suffix == "_gsum"
	case "_bucket":
		text, _ := p.label("le")
		bound, err := number(text)
		switch {
		case err != nil || math.IsNaN(bound) || math.IsInf(bound, 1) && text != "+Inf":
			return errors.New("a bucket needs an le label that is a number or +Inf")
		case h.buckets > 0 && (bound <= h.bound || p.value < h.total):
			return errors.New("the bounds of buckets must rise, and their counts must not fall")
		}
		h.buckets, h.bound, h.total, h.hasNegative = h.buckets+1, bound, p.value, h.hasNegative || bound < 0
	}
	return nil
}

func (h *histogram) check() error {
	switch {
	case h.line == 0:
	case h.buckets == 0 || !math.IsInf(h.bound, 1):
		return errors.New("the histogram has no +Inf bucket")
	case h.hasCount != h.hasSum:
		return errors.New("a histogram has both a count and a sum, or neither")
	case h.hasCount && h.count != h.total:
		return errors.New("the count of the histogram is not that of its +Inf bucket")
	case h.hasSum && !h.isGauge && h.hasNegative:
		return errors.New("a histogram with negative buckets has no sum")
	case h.sum < 0 && !h.hasNegative:
		return errors.New("the sum is negative, and no bucket is")
	}
	return nil
}
