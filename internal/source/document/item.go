// Package document streams the items of JSON and YAML lists one at a time, each with its line. So a large file needs
// little memory, and a bad item spoils only itself.
//
// [ReadJSON] and [ReadYAML] only find where items start and end. Both give each [Item] as JSON, for the caller to
// decode.
package document

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/gputally/gputally/internal/text/literal"
)

// Item is one entry of a list, or a whole document.
type Item struct {
	Line int
	// List is the key of the list that the item is in, or "" if it is in none. For an envelope, it is the key of the
	// list that was taken out.
	List string
	// Envelope is set for what is left of a document once its list is taken out. It comes after the list's items.
	Envelope bool
	// JSON is valid only until the visitor returns.
	JSON []byte
}

// Visitor reads an item. If it returns an error, the reading stops.
type Visitor func(Item) error

// listKeys are the top-level keys, in lower case, whose lists are streamed.
var listKeys = []string{"items", "jobs", "nodes", "sinfo", "traceevents"}

// MaxItem is the size of the largest item, without its white space. It is large because one Slurm job can have
// thousands of steps.
const MaxItem = 64 << 20

// Decode unmarshals the item. Its errors name the field or quote the text that is wrong.
func (i Item) Decode(into any) error {
	text := literal.UTF8(i.JSON)
	err := json.Unmarshal(text, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("expected an object, not a JSON %s", mismatch.Value)
		}
		return fmt.Errorf("%s: a JSON %s does not belong there", mismatch.Field, mismatch.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		const quotedBytes = 40
		before := text[max(0, syntax.Offset-quotedBytes):syntax.Offset]
		return fmt.Errorf("not valid JSON: %w, after %q", err, before)
	}
	return err
}
