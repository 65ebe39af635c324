// Package jobs describes single jobs and queues.
package jobs

import "github.com/gputally/gputally/internal/accounting/ledger"

type (
	JobList       = ledger.JobList
	JobDetail     = ledger.JobDetail
	Timeline      = ledger.Timeline
	Timelines     = ledger.Timelines
	AttemptCourse = ledger.AttemptCourse
	QueueList     = ledger.QueueList
	SizeWait      = ledger.SizeWait
)

var (
	List          = ledger.ListJobs
	Find          = ledger.FindJobs
	ListTimelines = ledger.ListTimelines
	ListQueues    = ledger.ListQueues
	Admissions    = ledger.Admissions
	Waits         = ledger.Waits
	Allocations   = ledger.Allocations
	JobTable      = ledger.JobTable
	HoldTable     = ledger.HoldTable
)
