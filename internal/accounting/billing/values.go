package billing

// This file has helpers for the optional values of JSON.

import "github.com/gputally/gputally/internal/model/fleet"

// orEmpty returns "" for nil.
func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// orNull returns nil for "".
func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// foldedName returns the form in which the name of an account or a model is compared.
func foldedName(name *string) string { return fleet.Fold(orEmpty(name)) }

// joinLists returns a new list that is never nil, so that its JSON is never null.
func joinLists(lists ...[]string) []string {
	joined := []string{}
	for _, list := range lists {
		joined = append(joined, list...)
	}
	return joined
}
