// Package ledger turns settled records and a price book into statements. It is pure: the same
// records and query always give the same answer.
//
// Most callers build a [Query], usually from a [Request], and pass it to [Draw].
//
// # Holds
//
// A scheduler records what an attempt was granted in total. A [Placer] divides that into holds: a
// [Hold] is what one attempt has of one kind of device on one node. Holds are derived for each
// query and never stored, because their model and size can depend on a node list or a price book
// that arrives later.
//
// # The stream of priced holds
//
// A [Stream] looks up the prices of each hold, and cuts the hold into pieces. A [Piece] lies within
// the window, has a single price, and is either kept or dropped by the query's filter. For example,
// a job on two nodes whose price changes while it runs gives four pieces. Statements and package
// findings read the same stream, so they agree on what every second cost.
//
// Two helpers take their input from a stream. A [Meter] joins pieces to telemetry, to say how the
// held time was spent. A [Demand] records which machine each hold was on.
//
// # Statements
//
// Draw works in three steps:
//
//  1. A tally reads the stream, and adds each piece to the cell of its line and to the total
//     (tally.go). If there is a node list, the demand is then set against it (capacity.go).
//  2. The cells' exact amounts are rounded so that they still add up (rounding.go).
//  3. The cells are written out as lines (draw.go, figures.go), with warnings (warnings.go).
//
// # Exact money
//
// Time is summed in integers for each [Tariff], in a [Bill], and is multiplied by the price once,
// at the end. An amount is then an integer over the stream's common denominator, so amounts add
// and compare without any rounding.
package ledger
