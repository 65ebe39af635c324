// Package literal reads single values as people and programs spell them: text, numbers, durations, times and zones.
//
// [UTF8] and [Text] turn bytes into text, [Numbers] reads numbers and durations, and [Clock] reads times. The package
// never guesses between two readings. A value such as "01/02/2026" or "1,500" gives an [AmbiguousError], unless the
// caller says which convention its file follows.
//
// Readers call these functions for each cell of files with millions of rows. So each has a fast path for the usual
// spelling, which does not allocate, before the regular expressions that handle the others.
package literal
