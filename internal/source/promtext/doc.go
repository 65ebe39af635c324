// Package promtext reads the Prometheus text format and OpenMetrics 1.0.
//
// Each line is parsed on its own (line.go), so a bad one is reported by its number and the rest are still read. A file
// of OpenMetrics is also held to the rules that the specification has between lines (family.go and histogram.go).
//
// Prometheus's own parser, model/textparse, was measured at v0.316.0 and is not used, for these reasons:
//
//   - It refuses lines that we must read: timestamps with a fraction or an exponent, and exemplars, in a file that has
//     no "# EOF" in its head. A large export of OpenMetrics is such a file.
//   - It cuts timestamps to milliseconds, and accepts a label that is repeated.
//   - It stops at the first bad line, so each line would need a parser of its own. On dcgm-exporter's output that takes
//     twice the time of ours, with 12 allocations for a line instead of 1.
//   - It adds 1.4 MB to the agent.
package promtext
