package flightrecorder

import (
	"encoding/json"
	"math/big"
	"strconv"

	pickle "github.com/kisielk/og-rek"
)

// These functions read what either decoder gives. A value of the wrong type reads as an empty one.
// None of them walks a whole value, since a pickled value may contain itself.

// member returns the value of a key in a dictionary.
func member(value any, key string) any {
	switch dict := value.(type) {
	case map[string]any:
		return dict[key]
	case map[any]any:
		return dict[key]
	}
	return nil
}

// members returns a dictionary with its keys as text.
func members(value any) map[string]any {
	switch dict := value.(type) {
	case map[string]any:
		return dict
	case map[any]any:
		byText := map[string]any{}
		for key, item := range dict {
			byText[text(key)] = item
		}
		return byText
	}
	return nil
}

// items returns those of a list or a tuple.
func items(value any) []any {
	switch list := value.(type) {
	case []any:
		return list
	case pickle.Tuple:
		return list
	}
	return nil
}

// text returns a string as it is, and a number as its digits.
func text(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case int64:
		return strconv.FormatInt(value, 10)
	case *big.Int:
		if value.IsInt64() {
			return value.String()
		}
	}
	return ""
}

// textOf returns the text of a dictionary's member.
func textOf(dict any, key string) string { return text(member(dict, key)) }
