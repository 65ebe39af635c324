package server

import "cmp"

// Paging is the query parameters that choose a part of a list that is usually short.
type Paging struct {
	Offset int `query:"offset" minimum:"0"`
	Limit  int `query:"limit" minimum:"0" doc:"Default: all."`
}

// pageOf takes 0 for no limit, and also returns how many there are in all.
func pageOf[T any](all []T, offset, limit int) (_ []T, count int) {
	rest := all[min(offset, len(all)):]
	return rest[:min(cmp.Or(limit, len(rest)), len(rest))], len(all)
}
