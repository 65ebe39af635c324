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

// Columns assigns the columns of a table to fields: as --map says, or else by
// their names.
type Columns struct {
	*Layout
	options *source.Options
	fields  map[string]int

	mutex  sync.Mutex
	shared fleet.Interner
}

// NewColumns applies the options' map, and fails if it names a missing column.
func (l *Layout) NewColumns(options *source.Options) (*Columns, error) {
	c := &Columns{Layout: l, options: options, fields: map[string]int{}}
	for _, name := range options.Labels {
		if at := l.Column(literal.Key(name)); at >= 0 {
			c.fields[source.LabelPrefix+name] = at
		}
	}
	for _, field := range slices.Sorted(maps.Keys(options.Map)) {
		name := options.Map[field]
		at := slices.Index(l.Names, name)
		if at < 0 && literal.Key(name) != "" {
			at = l.Column(literal.Key(name))
		}
		if at < 0 {
			return nil, fmt.Errorf("--map %s=%s: there is no such column; %s", field, name, words.Suggest(name, l.Names))
		}
		c.fields[field] = at
	}
	return c, nil
}

// Find returns the column of field, trying keys in order, or -1. A column that
// --map gives to another field is not guessed again.
func (c *Columns) Find(field string, keys ...string) int {
	if at, ok := c.fields[field]; ok {
		return at
	}
	for _, key := range keys {
		if at := c.Column(key); at >= 0 && !c.takenByMap(at) {
			c.fields[field] = at
			return at
		}
	}
	return -1
}

func (c *Columns) takenByMap(column int) bool {
	for field := range c.options.Map {
		// Several tags may well come from one column; a time or a count may not.
		if c.fields[field] == column && !slices.Contains(ownerFields, field) && !slices.Contains(classFields, field) && !strings.HasPrefix(field, source.LabelPrefix) {
			return true
		}
	}
	return false
}

// Forget undoes Find.
func (c *Columns) Forget(field string) { delete(c.fields, field) }

// Mapped reports whether --map names the column of field.
func (c *Columns) Mapped(field string) bool {
	_, mapped := c.options.Map[field]
	return mapped
}

// Used reports whether some field is read from column.
func (c *Columns) Used(column int) bool {
	return slices.Contains(slices.Collect(maps.Values(c.fields)), column)
}

// Report lists the columns that are and are not read.
func (c *Columns) Report(out *source.Result) {
	for field, at := range c.fields {
		out.Columns[field] = c.Names[at]
	}
	for at, name := range c.Names {
		if name != "" && !c.Used(at) {
			out.Unused = append(out.Unused, name)
		}
	}
}

// Blame names the column that err is about.
func (c *Columns) Blame(column int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", cmp.Or(c.Names[column], "column "+strconv.Itoa(column+1)), err)
}

// Grant returns the one copy of g that all parsers of the table share.
func (c *Columns) Grant(g fleet.Grant) *fleet.Grant {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.shared.Grant(g)
}
