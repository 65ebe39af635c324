package pricing

import (
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// MakeExplicit adds to a stored book the entries that say which of two overlapping prices applied, so
// that Parse accepts it and it bills as it did. It returns a book that needs none as it is.
func MakeExplicit(text []byte, zone *time.Location) ([]byte, error) {
	original, err := ParseStored("prices", text, zone)
	if err != nil {
		return nil, err
	}
	_, top := strictyaml.Parse("prices", text)
	list := valueOf(top.Node(), "prices")

	// Entries that were added may overlap with each other, so it goes on until none do.
	type addition struct {
		Selector
		kind *priceKind
	}
	added := map[addition]bool{}
	for book := original; ; {
		count := len(added)
		for clash := range book.clashes() {
			if key := (addition{clash.both.folded(), clash.kind}); !added[key] && len(added) <= maxEntries {
				added[key] = true
				list.Content = append(list.Content, original.settle(clash, list)...)
			}
		}
		if len(added) == count {
			return text, nil
		}
		if text, err = encode(top.Node()); err != nil {
			return nil, err
		}
		if book, err = ParseStored("prices", text, zone); err != nil {
			return nil, err
		}
	}
}

// settle returns entries for just what a clash is about, with the prices that b gives it.
func (b *Book) settle(c clash, list *yaml.Node) (items []*yaml.Node) {
	for _, winner := range b.winners(c.both, c.kind) {
		if winner.folded() == c.both.folded() {
			continue
		}
		item := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle, LineComment: "the price that applied where entries overlap"}
		add := func(key, value string) {
			item.Content = append(item.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, &yaml.Node{Kind: yaml.ScalarNode, Value: value})
		}
		for field, name := range c.both.fields() {
			if name != "" {
				add(selectorKeys[field], name)
			}
		}
		for _, key := range slices.Concat([]string{"from"}, c.kind.keys) {
			if value := valueOf(list.Content[winner.index], key); value != nil {
				add(key, value.Value)
			}
		}
		items = append(items, item)
	}
	return items
}

// valueOf returns the value of a key, however that is spelt, or nil.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	mapping = resolved(mapping)
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if literal.Key(mapping.Content[i].Value) == literal.Key(key) {
			return resolved(mapping.Content[i+1])
		}
	}
	return nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
