// Package alert turns rules into notifications: it checks them, remembers what fires, and tells
// receivers.
package alert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"text/template"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Definition is a rule as it is written. With no SQL, it changes the built-in rule of its name.
// Its JSON is public.
type Definition struct {
	Name        string            `json:"name"`
	SQL         string            `json:"sql,omitempty" doc:"Each row is an alert."`
	For         string            `json:"for,omitempty" doc:"How long it must be so, such as 5m."`
	Above       *float64          `json:"above,omitempty" doc:"The threshold of a built-in rule that has one."`
	Severity    string            `json:"severity,omitempty"`
	Labels      map[string]string `json:"labels,omitempty" doc:"Templates."`
	Summary     string            `json:"summary,omitempty" doc:"A template."`
	Description string            `json:"description,omitempty" doc:"A template."`
}

// Rule is a Definition that was checked.
type Rule struct {
	Name, Severity string
	SQL            string // "" for one that is built in
	For            fleet.Millis
	Above          float64
	// Origin is the file and line that it is from.
	Origin string
	// AwaitsTables lets it name a table that nothing has been written to yet.
	AwaitsTables bool

	check                func(*Rule, *World) ([]match, error)
	labels               map[string]*template.Template
	summary, description *template.Template
}

// match is one thing that a rule finds.
type match struct {
	// key tells it from the rule's others, for as long as it lasts.
	key                  string
	labels               map[string]string
	summary, description string
	finding              string
	// mute is set if its finding is muted.
	mute *Silence
	// since is 0 unless the records tell when it began.
	since fleet.Time
	// values are for templates, beside the labels.
	values map[string]any
}

var (
	ruleName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.:-]{0,99}$`)
	labelName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,99}$`)
)

// Compile checks all that can be checked without running a rule's SQL.
func Compile(d Definition) (*Rule, error) {
	r := &Rule{Name: d.Name, Severity: "warning", SQL: d.SQL, check: checkSQL}
	known := Builtin()
	at := slices.IndexFunc(known, func(b *Rule) bool { return literal.Key(b.Name) == literal.Key(d.Name) })
	switch {
	case at >= 0 && d.SQL != "":
		return nil, fmt.Errorf("%s is a built-in rule; give one with sql another name", known[at].Name)
	case at >= 0:
		r = known[at]
	case d.SQL == "":
		return nil, fmt.Errorf("%.40q has no sql, and is no built-in rule; %s", d.Name, words.Suggest(d.Name, Names(known)))
	case !ruleName.MatchString(d.Name):
		return nil, errors.New("a rule needs a name of letters, digits and _")
	}
	if d.Above != nil && (r.Above == 0 || *d.Above <= 0 || *d.Above > 1e9 || *d.Above != *d.Above) {
		return nil, errors.New("above is a number over 0, for overheating, pool_nearly_full and scheduling_failures")
	}
	var err error
	if r.Above, r.Severity = *cmp.Or(d.Above, &r.Above), cmp.Or(d.Severity, d.Labels["severity"], r.Severity); d.For != "" {
		if r.For, err = (literal.Numbers{}).Duration([]byte(d.For), fleet.Second); err != nil || r.For < 0 || r.For > 30*fleet.Day {
			return nil, fmt.Errorf("for: %.40q is not a length of time, such as 5m, of up to 30d", d.For)
		}
	}
	if err := r.compileTemplates(d); err != nil || r.SQL != "" {
		return r, err
	}
	// Those of a built-in rule may use any of its labels, of which a match may lack some.
	return r, r.fill(&match{})
}

func (r *Rule) compileTemplates(d Definition) (err error) {
	parse := func(name, text string) *template.Template {
		if text == "" || err != nil {
			return nil
		}
		var t *template.Template
		t, err = template.New(name).Option("missingkey=error").Parse(text)
		return t
	}
	r.summary, r.description, r.labels = parse("summary", d.Summary), parse("description", d.Description), map[string]*template.Template{}
	for _, name := range slices.Sorted(maps.Keys(d.Labels)) {
		if !labelName.MatchString(name) || name == "alertname" {
			return fmt.Errorf("labels: %.40q cannot be a label; use letters, digits and _", name)
		} else if t := parse(name, d.Labels[name]); t != nil && name != "severity" {
			r.labels[name] = t
		}
	}
	return err
}

// Names returns those of rules.
func Names(rules []*Rule) (names []string) {
	for _, r := range rules {
		names = append(names, r.Name)
	}
	return names
}

// maxMatches keeps one rule from flooding the receivers.
const maxMatches = 1000

// find returns a rule's matches in order of key, and how many more there are.
func (r *Rule) find(w *World) (_ []match, more int, _ error) {
	matches, err := r.check(r, w)
	slices.SortStableFunc(matches, func(a, b match) int { return cmp.Compare(a.key, b.key) })
	matches = slices.CompactFunc(matches, func(a, b match) bool { return a.key == b.key })
	more = max(0, len(matches)-maxMatches)
	matches = matches[:len(matches)-more]
	for i := 0; i < len(matches) && err == nil; i++ {
		err = r.fill(&matches[i])
	}
	return matches, more, err
}

// fill applies the templates.
func (r *Rule) fill(m *match) (err error) {
	data := map[string]any{}
	if r.SQL == "" {
		for _, name := range builtinLabels {
			data[name] = ""
		}
		data["summary"], data["description"] = m.summary, m.description
	}
	for name, value := range m.labels {
		data[name] = value
	}
	maps.Copy(data, m.values)
	render := func(t *template.Template, otherwise string) string {
		if t == nil || err != nil {
			return otherwise
		}
		var text boundedText
		err = t.Execute(&text, data)
		return string(text)
	}
	m.summary, m.description, m.labels = shorten(render(r.summary, m.summary)), shorten(render(r.description, m.description)), maps.Clone(m.labels)
	for name, t := range r.labels {
		if m.labels == nil {
			m.labels = map[string]string{}
		}
		m.labels[name] = render(t, "")
	}
	for name, value := range m.labels {
		if m.labels[name] = shorten(value); value == "" {
			delete(m.labels, name)
		}
	}
	return err
}

func shorten(text string) string { return fmt.Sprintf("%.2000s", text) }

// boundedText ends a template that would write without end.
type boundedText []byte

func (b *boundedText) Write(more []byte) (int, error) {
	if *b = append(*b, more...); len(*b) > 1<<20 {
		return 0, errors.New("the text is over 1 MiB")
	}
	return len(more), nil
}
