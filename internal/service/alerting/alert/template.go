package alert

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"text/template"
)

const (
	// maxTextLength is the most characters of a summary, a description or a label.
	maxTextLength = 2000
	// maxRenderedBytes stops a template that would write without end.
	maxRenderedBytes = 1 << 20
)

func (r *Rule) compileTemplates(d Definition) error {
	var err error
	r.summary, err = parseTemplate("summary", d.Summary)
	if err != nil {
		return err
	}
	r.description, err = parseTemplate("description", d.Description)
	if err != nil {
		return err
	}

	r.labels = map[string]*template.Template{}
	for _, name := range slices.Sorted(maps.Keys(d.Labels)) {
		if !isValidLabel(name) {
			return fmt.Errorf("labels: %.40q cannot be a label; use letters, digits and _", name)
		}
		label, err := parseTemplate(name, d.Labels[name])
		if err != nil {
			return err
		}
		// Compile has taken the severity label, where Prometheus's rules have it, as the rule's severity.
		if label != nil && name != "severity" {
			r.labels[name] = label
		}
	}
	return nil
}

// parseTemplate returns nil for an empty text.
func parseTemplate(name, text string) (*template.Template, error) {
	if text == "" {
		return nil, nil
	}
	return template.New(name).Option("missingkey=error").Parse(text)
}

// applyTemplates words a match as the rule's templates say. It cuts long texts, and drops empty labels.
func (r *Rule) applyTemplates(m *match) error {
	data := r.templateData(m)
	var err error
	m.summary, err = render(r.summary, data, m.summary)
	if err != nil {
		return err
	}
	m.description, err = render(r.description, data, m.description)
	if err != nil {
		return err
	}

	labels := map[string]string{}
	for name, value := range m.labels {
		labels[name] = truncate(value)
	}
	for name, label := range r.labels {
		labels[name], err = render(label, data, "")
		if err != nil {
			return err
		}
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	m.labels = labels
	return nil
}

// templateData returns what a template can refer to. For a built-in rule that is also its own
// wording, and every built-in label, which is empty if the match lacks it.
func (r *Rule) templateData(m *match) map[string]any {
	data := map[string]any{}
	if r.isBuiltin() {
		for _, name := range builtinLabels {
			data[name] = ""
		}
		data["summary"] = m.summary
		data["description"] = m.description
	}
	for name, value := range m.labels {
		data[name] = value
	}
	maps.Copy(data, m.values)
	return data
}

// render returns the output of a template, or the fallback if the template is nil.
func render(t *template.Template, data map[string]any, fallback string) (string, error) {
	if t == nil {
		return truncate(fallback), nil
	}
	var text boundedBuffer
	if err := t.Execute(&text, data); err != nil {
		return "", err
	}
	return truncate(string(text)), nil
}

func truncate(text string) string { return fmt.Sprintf("%.*s", maxTextLength, text) }

// boundedBuffer is a writer that fails once it holds more than maxRenderedBytes.
type boundedBuffer []byte

func (b *boundedBuffer) Write(more []byte) (int, error) {
	*b = append(*b, more...)
	if len(*b) > maxRenderedBytes {
		return 0, errors.New("the text is over 1 MiB")
	}
	return len(more), nil
}
