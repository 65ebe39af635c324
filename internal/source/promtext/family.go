package promtext

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// suffixesByType lists what the samples of each type of family may add to the family's name.
var suffixesByType = map[string][]string{
	"counter":        {"_total", "_created"},
	"gauge":          {""},
	"unknown":        {""},
	"info":           {"_info"},
	"stateset":       {""},
	"summary":        {"", "_count", "_sum", "_created"},
	"histogram":      {"_bucket", "_count", "_sum", "_created"},
	"gaugehistogram": {"_bucket", "_gcount", "_gsum"},
}

// familyChecker holds a file to the rules that OpenMetrics has between lines.
type familyChecker struct {
	// family is the one being read.
	family
	// takenNames holds the names that earlier families and their samples use.
	takenNames map[string]bool
	// rejectEarlier reports an error that shows only after the line that it belongs to.
	rejectEarlier func(line int, err error)
}

// family is a metric with its metadata and all its series.
type family struct {
	name, kind, unit string
	// declared holds those of HELP, TYPE and UNIT that have been seen.
	declared   []string
	hasSamples bool

	// seenGroups holds the key of each group so far. A group is the samples that share their labels, apart from the
	// label that the type adds, such as a histogram's le.
	seenGroups map[string]bool
	// group and time are those of the last sample.
	group     string
	time      string
	histogram histogram
}

func (f *familyChecker) startFamily(name string) error {
	f.endFamily()
	f.family = family{name: name, kind: "unknown", seenGroups: map[string]bool{}}
	if f.takenNames[name] {
		return fmt.Errorf("the name %.80q was used before; the lines of a family must be together", name)
	}
	return nil
}

func (f *familyChecker) endFamily() {
	f.endHistogram()
	f.takenNames[f.name] = true
	for _, suffix := range suffixesByType[f.kind] {
		f.takenNames[f.name+suffix] = true
	}
}

func (f *familyChecker) endHistogram() {
	if err := f.histogram.check(); err != nil {
		f.rejectEarlier(f.histogram.firstLine, fmt.Errorf("%.80s: %w", f.name, err))
	}
	f.histogram = histogram{}
}

// checkMetadata takes a line such as "# TYPE name gauge".
func (f *familyChecker) checkMetadata(line string) error {
	parts := strings.SplitN(line, " ", 4)
	if len(parts) < 4 || parts[0] != "#" || !slices.Contains([]string{"HELP", "TYPE", "UNIT"}, parts[1]) {
		return errors.New(
			"OpenMetrics has no comments: expected # HELP, # TYPE or # UNIT, a name, a space and the text")
	}
	keyword := parts[1]
	name := parts[2]
	text := parts[3]
	if !isMetricName(name) {
		return fmt.Errorf("%.80q is not the name of a metric", name)
	}
	if name != f.name {
		if err := f.startFamily(name); err != nil {
			return err
		}
	}
	if f.hasSamples || slices.Contains(f.declared, keyword) {
		return fmt.Errorf("the %s of %.80s must come once, before its samples", keyword, name)
	}
	f.declared = append(f.declared, keyword)
	if err := f.declare(keyword, text); err != nil {
		return err
	}
	if f.unit != "" && (f.kind == "info" || f.kind == "stateset") {
		return fmt.Errorf("a family of type %s has no unit", f.kind)
	}
	return nil
}

func isMetricName(name string) bool {
	s := scanner{rest: name, strict: true}
	return name != "" && s.metricName() == name
}

// declare sets the type or the unit of the family.
func (f *familyChecker) declare(keyword, text string) error {
	switch keyword {
	case "TYPE":
		suffixes, isType := suffixesByType[text]
		if !isType {
			return fmt.Errorf("%.40q is not a type", text)
		}
		f.kind = text
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return f.takenNames[f.name+suffix] }) {
			return fmt.Errorf("the samples of %.80s would have the name of an earlier family", f.name)
		}
	case "UNIT":
		f.unit = text
		if text != "" && !strings.HasSuffix(f.name, "_"+text) {
			return fmt.Errorf("the name %.80s does not end with its unit, %.40q", f.name, text)
		}
	}
	return nil
}

// checkPoint takes the next sample. One that does not belong to the current family starts a family with no type.
func (f *familyChecker) checkPoint(p *point, line int) error {
	suffix, hasFamilyName := strings.CutPrefix(p.name, f.name)
	if !hasFamilyName || !slices.Contains(suffixesByType[f.kind], suffix) {
		if err := f.startFamily(p.name); err != nil {
			return err
		}
		suffix = ""
	}
	f.hasSamples = true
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
	isQuantile := f.kind == "summary" && suffix == ""
	isTotal := suffix != "" && suffix != "_created"
	isCount := suffix == "_bucket" || suffix == "_count" || suffix == "_gcount"
	isWhole := p.value == math.Trunc(p.value) && !math.IsInf(p.value, 0)
	switch {
	case p.hasExemplar && suffix != "_total" && suffix != "_bucket":
		return errors.New("only counters and buckets have exemplars")
	case isTotal && math.IsNaN(p.value):
		return errors.New("it cannot be NaN")
	case p.value < 0 && (isQuantile || (isTotal && suffix != "_gsum")):
		return errors.New("it cannot be negative")
	case isCount && !isWhole:
		return errors.New("a count must be a whole number")
	case isQuantile && !hasValidQuantile(p):
		return errors.New("it needs a quantile label from 0 to 1")
	case f.kind == "info" && p.value != 1:
		return errors.New("the value of an info is 1")
	case f.kind == "stateset" && !isValidState(p, f.name):
		return errors.New("a state needs a label with the family's name, and the value 0 or 1")
	}
	return nil
}

func hasValidQuantile(p *point) bool {
	text, _ := p.label("quantile")
	quantile, err := parseNumber(text)
	return err == nil && quantile >= 0 && quantile <= 1
}

func isValidState(p *point, familyName string) bool {
	_, hasState := p.label(familyName)
	return hasState && (p.value == 0 || p.value == 1)
}

// checkOrder checks that the samples of a group are together, and in order of time.
func (f *familyChecker) checkOrder(p *point) error {
	if f.kind == "info" {
		return nil // the labels that are an info's value cannot be told from those that identify it
	}
	group := f.groupOf(p)
	isSameGroup := group == f.group
	// Each time has been checked, or is "", which gives 0.
	previousTime, _ := parseNumber(f.time)
	time, _ := parseNumber(p.time)
	switch {
	case !isSameGroup && f.seenGroups[group]:
		return errors.New("the samples of one set of labels must be together")
	case isSameGroup && (f.time == "") != (p.time == ""):
		return errors.New("the samples of one set of labels must all have timestamps, or none")
	case isSameGroup && time < previousTime:
		return errors.New("its timestamps must not go backwards")
	}
	if !isSameGroup || time != previousTime {
		f.endHistogram()
	}
	f.group = group
	f.time = p.time
	f.seenGroups[group] = true
	return nil
}

// groupOf returns the key of a sample's group. It is never "", which is the group before the first sample.
func (f *family) groupOf(p *point) string {
	var addedLabel string
	switch f.kind {
	case "summary":
		addedLabel = "quantile"
	case "histogram", "gaugehistogram":
		addedLabel = "le"
	case "stateset":
		addedLabel = f.name
	}
	const separator = "\xff" // UTF-8 never has this byte
	key := "{"
	for _, label := range p.labels {
		if label.Key != addedLabel && label.Value != "" {
			key += label.Key + separator + label.Value + separator
		}
	}
	return key
}
