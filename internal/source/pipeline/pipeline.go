// Package pipeline reads traces with a record for each operation of a pipeline-parallel run, in the two forms that
// were published with "Understanding Stragglers in Large Model Training": a table (table.go), and a timeline for
// Chrome's trace viewer (timeline.go).
package pipeline

import "strings"

// The kinds of file.
const (
	Kind         = "pipeline-trace"
	KindTimeline = "pipeline-timeline"
)

const maxOps = 20_000_000

// normalOpName spells the name of an operation in one way, such as forward-compute.
func normalOpName(text string) string { return strings.ReplaceAll(strings.ToLower(text), "_", "-") }
