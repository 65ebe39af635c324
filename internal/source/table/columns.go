package table

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Columns assigns the columns of a table to fields, as --map says or else by their names.
type Columns struct {
	*Layout
	options *source.Options
	byField map[string]int

	// mutex guards interner, which all the parsers of the table share.
	mutex    sync.Mutex
	interner fleet.Interner
}

// NewColumns assigns the columns that the options name. It fails if --map names a column that the table lacks.
func (l *Layout) NewColumns(options *source.Options) (*Columns, error) {
	c := &Columns{Layout: l, options: options, byField: map[string]int{}}
	for _, name := range options.Labels {
		if at := l.Column(literal.Key(name)); at >= 0 {
			c.byField[source.LabelPrefix+name] = at
		}
	}
	for _, field := range slices.Sorted(maps.Keys(options.Map)) {
		name := options.Map[field]
		at := slices.Index(l.Names, name)
		if at < 0 && literal.Key(name) != "" {
			at = l.Column(literal.Key(name))
		}
		if at < 0 {
			return nil, fmt.Errorf("--map %s=%s: there is no such column; %s",
				field, name, words.Suggest(name, l.Names))
		}
		c.byField[field] = at
	}
	return c, nil
}

// Find returns the column of field, or -1. If the field has none yet, Find assigns it the first of keys that the table
// has, unless --map gives that column to another field.
func (c *Columns) Find(field string, keys ...string) int {
	if at, ok := c.byField[field]; ok {
		return at
	}
	for _, key := range keys {
		at := c.Column(key)
		if at >= 0 && !c.isTakenByMap(at) {
			c.byField[field] = at
			return at
		}
	}
	return -1
}

func (c *Columns) isTakenByMap(column int) bool {
	for field := range c.options.Map {
		// One column may well give several tags, such as the account and the user. A time or a count has one use.
		isTag := isOwnerField(field) || slices.Contains(classFields, field)
		if c.byField[field] == column && !isTag {
			return true
		}
	}
	return false
}

var (
	ownerFields = []string{"cluster", "account", "user", "namespace"}
	classFields = []string{"queue", "pool", "qos", "state"}
)

// isOwnerField reports whether field is part of a fleet.Owner, as labels are too.
func isOwnerField(field string) bool {
	return slices.Contains(ownerFields, field) || strings.HasPrefix(field, source.LabelPrefix)
}

// Forget undoes the assignment that Find made.
func (c *Columns) Forget(field string) { delete(c.byField, field) }

// Mapped reports whether --map names the column of field.
func (c *Columns) Mapped(field string) bool {
	_, mapped := c.options.Map[field]
	return mapped
}

// Used reports whether any field is read from column.
func (c *Columns) Used(column int) bool {
	for _, at := range c.byField {
		if at == column {
			return true
		}
	}
	return false
}

// Report tells out which columns are read and which are not.
func (c *Columns) Report(out *source.Result) {
	for field, at := range c.byField {
		out.Columns[field] = c.Names[at]
	}
	for at, name := range c.Names {
		if name != "" && !c.Used(at) {
			out.Unused = append(out.Unused, name)
		}
	}
}

// ErrorIn puts the name of a column in front of an error about its cell. It returns nil if err is nil.
func (c *Columns) ErrorIn(column int, err error) error {
	if err == nil {
		return nil
	}
	name := cmp.Or(c.Names[column], "column "+strconv.Itoa(column+1))
	return fmt.Errorf("%s: %w", name, err)
}

// Grant returns the one copy of g that all parsers of the table share.
func (c *Columns) Grant(g fleet.Grant) *fleet.Grant {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.interner.Grant(g)
}

func (c *Columns) sharedOwner(owner fleet.Owner) *fleet.Owner {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.interner.Owner(owner)
}

func (c *Columns) sharedClass(class fleet.Class) *fleet.Class {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.interner.Class(class)
}
