package pricing

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Form is the part of a price book that can be edited field by field. Its JSON is public.
type Form struct {
	Currency string      `json:"currency" maxLength:"40"`
	Entries  []FormEntry `json:"entries" maxItems:"2000"`
}

// FormEntry is an entry as it is written. An empty field is one that it does not have.
type FormEntry struct {
	Place int    `json:"place" minimum:"0" doc:"In the book that is edited, from 1. The entry keeps its comments and other keys. 0 is a new one."`
	Model string `json:"model"`
	Slice string `json:"slice"`
	Pool  string `json:"pool"`
	QoS   string `json:"qos"`
	From  string `json:"from"`
	Rate  string `json:"rate"`
	Cost  string `json:"cost"`
	Other string `json:"other" doc:"Its other keys, to be shown. They can be changed only in the text."`
}

type formField struct {
	key   string
	value *string
}

func (e *FormEntry) fields() []formField {
	return []formField{
		{"model", &e.Model}, {"slice", &e.Slice}, {"pool", &e.Pool}, {"qos", &e.QoS},
		{"from", &e.From}, {"rate", &e.Rate}, {"cost", &e.Cost},
	}
}

// FormOf reads a book that has been accepted, or nil for none.
func FormOf(text []byte) (Form, error) {
	book, err := editable(text)
	if err != nil {
		return Form{}, err
	}
	form := Form{Currency: cmp.Or(scalarOf(book, "currency"), DefaultCurrency), Entries: []FormEntry{}}
	for i, item := range entryNodes(book) {
		entry := FormEntry{Place: i + 1}
		for _, field := range entry.fields() {
			*field.value = scalarOf(item, field.key)
			setScalar(item, field.key, "")
		}
		var others []string
		for pair := range slices.Chunk(item.Content, 2) {
			others = append(others, pair[0].Value+": "+pair[1].Value)
		}
		entry.Other = strings.Join(others, ", ")
		form.Entries = append(form.Entries, entry)
	}
	return form, nil
}

// Apply returns a book with the form's currency and entries, and all else as it was. If Parse would refuse
// the result, the error names the form's row.
func (f Form) Apply(text []byte, zone *time.Location) ([]byte, error) {
	book, err := editable(text)
	if err != nil {
		return nil, err
	}
	old := entryNodes(book)
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, entry := range f.Entries {
		item := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
		if entry.Place > len(old) {
			return nil, fmt.Errorf("the price book has no entry %d", entry.Place)
		}
		if entry.Place > 0 {
			item = withoutAliases(old[entry.Place-1])
		}
		for _, field := range entry.fields() {
			setScalar(item, field.key, strings.TrimSpace(*field.value))
		}
		list.Content = append(list.Content, item)
	}
	setScalar(book, "currency", strings.TrimSpace(f.Currency))
	if existing := valueOf(book, "prices"); existing != nil && existing.Kind == yaml.SequenceNode {
		existing.Content = list.Content
	} else {
		setScalar(book, "prices", "")
		book.Content = append(book.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "prices"}, list)
	}
	// With an entry on each line, a problem's line tells its row.
	valueOf(book, "prices").Style = 0

	edited, err := encode(book)
	if err != nil {
		return nil, err
	}
	if _, err := Parse("prices", edited, zone); err != nil {
		return nil, byRow(err, edited)
	}
	return edited, nil
}

var lineNumber = regexp.MustCompile(`\bline \d+\b`)

// byRow words a problem of a book's text for someone who sees only the form.
func byRow(err error, text []byte) error {
	var problem fleet.Problem
	book, errAgain := editable(text)
	if errAgain != nil || !errors.As(err, &problem) {
		return err
	}
	rowOf := func(line int) (row int) {
		for i, item := range entryNodes(book) {
			if item.Line <= line {
				row = i + 1
			}
		}
		return row
	}
	message := lineNumber.ReplaceAllStringFunc(problem.Message, func(match string) string {
		line, _ := strconv.Atoi(strings.TrimPrefix(match, "line ")) // the pattern has only digits
		return "row " + strconv.Itoa(rowOf(line))
	})
	if row := rowOf(problem.Line); row > 0 && !strings.HasPrefix(message, "currency") {
		return fmt.Errorf("row %d: %s", row, message)
	}
	return errors.New(message)
}

// editable returns the top of a book, as a tree in which a change to one value changes no other.
func editable(text []byte) (*yaml.Node, error) {
	if text == nil {
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	}
	file, top := strictyaml.Parse("prices", text)
	if err := file.Err(); err != nil {
		return nil, err
	}
	book := withoutAliases(top.Node())
	book.Style = 0
	return book, nil
}

func withoutAliases(node *yaml.Node) *yaml.Node {
	copied := *resolved(node)
	copied.Anchor = ""
	copied.Content = slices.Clone(copied.Content)
	for i, child := range copied.Content {
		copied.Content[i] = withoutAliases(child)
	}
	return &copied
}

func entryNodes(book *yaml.Node) []*yaml.Node {
	if list := valueOf(book, "prices"); list != nil {
		return list.Content
	}
	return nil
}

func scalarOf(mapping *yaml.Node, key string) string {
	if value := valueOf(mapping, key); value != nil && value.Tag != "!!null" {
		return value.Value
	}
	return ""
}

// setScalar removes the key if the value is empty.
func setScalar(mapping *yaml.Node, key, value string) {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: value}
	if node.ShortTag() == "!!null" {
		node.Style = yaml.DoubleQuotedStyle
	}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if literal.Key(mapping.Content[i].Value) != literal.Key(key) {
			continue
		}
		if old := mapping.Content[i+1]; value == "" {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		} else if old.Value != value {
			node.LineComment = old.LineComment
			mapping.Content[i+1] = node
		}
		return
	}
	if value != "" {
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, node)
	}
}

func encode(book *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := encoder.Encode(book)
	return out.Bytes(), err
}
