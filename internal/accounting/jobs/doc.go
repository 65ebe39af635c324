// Package jobs describes single jobs and the queues that they wait in. It is pure.
//
//   - [List] lists the jobs behind a statement (list.go).
//   - [Find] looks up the jobs with one id, and [ListTimelines] says where their time went
//     (timeline.go, phases.go).
//   - [ListQueues] gives each queue's use, backlog and waits (queues.go). [Admissions] yields the
//     waits that have ended, and [Waits] the jobs that wait at some moment.
//   - [Allocations] says what is held on each node at some moment.
//   - [JobTable] and [HoldTable] give the records as rows, for SQL (tables.go).
//
// The package works out no hold and no cost itself. Both come from package ledger, so that a job
// shows the same figures here as on a statement.
package jobs
