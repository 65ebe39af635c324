// Package activity works out what GPUs did from their samples: when each was busy, idle or lost, and who the node says
// was using it. It does no I/O.
//
// # Activity and usage
//
// This package takes the hardware's point of view. It answers "what did GPU 3 of gpu01 do this morning?", and needs
// only samples to do so. Package usage takes the bill's point of view. It answers "how much of the time that job 42 is
// charged for was idle?", by joining this package's results to what the scheduler allocated.
//
//	samples --activity--> runs of each GPU --usage--> active and idle time of each allocation --> ledger
//
// # From samples to runs
//
// Each sample is assumed to hold until the next one arrives, for at most three sampling periods. Neighbouring samples
// with the same state and the same holders are merged into a [Run]. So the 360 samples of an hour might become:
//
//	10:00-10:40  Busy   "job 42 of ada"
//	10:40-11:00  Quiet  "job 42 of ada"
//
// A [Collector] does this for one node and one hour at a time, and the result is an [Hour]. Hours are what a server
// stores, and they outlive the samples. An hour is always worked out from all of its samples, so their order cannot
// matter.
//
// # From runs to answers
//
// A quiet GPU is not idle until it has been quiet for long enough, which may take several runs and hours. [Rules.Parts]
// applies that rule when activity is read. It also divides each GPU among its MIG instances and its holders, and yields
// a [Part] for each. Three things are built from parts:
//
//   - [SummaryBuilder] adds them up into the [Summary] that `gputally activity` shows.
//   - [HolderHistory] turns them into records of nodes and jobs, for nodes that have no scheduler.
//   - Package usage condenses them into days.
//
// [AttemptIndex] finds the job that a holder's name stood for at a time.
//
// # The present
//
// [Live] is separate from the above. It keeps only the latest readings of each GPU, in memory, and makes the [Board]
// that `gputally top` shows.
package activity
