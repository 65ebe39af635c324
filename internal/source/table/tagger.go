package table

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	ownerFields = []string{"cluster", "account", "user", "namespace"}
	classFields = []string{"queue", "pool", "qos", "state"}
)

// Tagger reads the owner and the class of rows. It caches by their bytes, so
// each parser needs its own.
type Tagger struct {
	*Columns
	source    fleet.Source
	stateName func(string) string

	ownerColumns, classColumns []int
	state                      int
	owners                     map[string]*fleet.Owner
	classes                    map[string]*fleet.Class
	key                        []byte
}

// NewTagger reads the fields that were found so far.
func (c *Columns) NewTagger(from fleet.Source, stateName func(string) string) *Tagger {
	t := &Tagger{
		Columns: c, source: from, stateName: stateName, state: c.Find("state"),
		owners: map[string]*fleet.Owner{}, classes: map[string]*fleet.Class{},
	}
	for field, at := range c.fields {
		if slices.Contains(ownerFields, field) || strings.HasPrefix(field, source.LabelPrefix) {
			t.ownerColumns = append(t.ownerColumns, at)
		} else if slices.Contains(classFields, field) && field != "state" && !slices.Contains(t.classColumns, at) {
			t.classColumns = append(t.classColumns, at)
		}
	}
	return t
}

func (t *Tagger) setKey(row *Row, columns []int) {
	t.key = t.key[:0]
	for _, at := range columns {
		t.key = append(append(t.key, row.Cell(at)...), 0xff)
	}
}

func (t *Tagger) text(row *Row, field string) string { return literal.Text(row.Cell(t.Find(field))) }

// Owner returns the shared owner of row. Its account is its namespace, unless
// it has one of its own.
func (t *Tagger) Owner(row *Row) *fleet.Owner {
	t.setKey(row, t.ownerColumns)
	if owner := t.owners[string(t.key)]; owner != nil {
		return owner
	}
	owner := fleet.Owner{
		Cluster: cmp.Or(t.text(row, "cluster"), t.options.Cluster), Account: cmp.Or(t.text(row, "account"), t.text(row, "namespace")),
		User: t.text(row, "user"), Namespace: t.text(row, "namespace"),
	}
	for field := range t.fields {
		if name, isLabel := strings.CutPrefix(field, source.LabelPrefix); isLabel && t.text(row, field) != "" {
			if owner.Labels == nil {
				owner.Labels = map[string]string{}
			}
			owner.Labels[name] = t.text(row, field)
		}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.owners[string(t.key)] = t.shared.Owner(owner)
	return t.owners[string(t.key)]
}

// Class returns the shared class of row.
func (t *Tagger) Class(row *Row) *fleet.Class {
	state := row.Cell(t.state)
	if space := bytes.IndexByte(state, ' '); space > 0 && bytes.HasPrefix(state[space:], []byte(" by ")) {
		state = state[:space] // CANCELLED by 1001
	}
	t.setKey(row, t.classColumns)
	t.key = append(t.key, state...)
	if class := t.classes[string(t.key)]; class != nil {
		return class
	}
	keyword := func(cell []byte) string { return strings.TrimSuffix(literal.Keyword(cell), ".") }
	class := fleet.Class{
		Source: t.source, Queue: t.text(row, "queue"), Pool: t.text(row, "pool"),
		QoS: keyword(row.Cell(t.Find("qos"))), State: t.stateName(keyword(state)),
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.classes[string(t.key)] = t.shared.Class(class)
	return t.classes[string(t.key)]
}
