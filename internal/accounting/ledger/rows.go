package ledger

import (
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Table is records as plain rows, for SQL. What is not known is "".
type Table struct {
	// Columns are pairs of a name and an SQL type.
	Columns [][2]string
	Rows    iter.Seq[[]string]
}

const attemptColumns = "cluster job raw_id name account user namespace queue qos state status "

const rawIDColumn = 2

var columnTypes = map[string]string{
	"attempt": "INTEGER", "attempts": "INTEGER", "gpus": "DECIMAL(18,6)", "gpu_seconds": "DECIMAL(38,9)",
	"submitted": "TIMESTAMP", "started": "TIMESTAMP", "ended": "TIMESTAMP",
}

func columnsOf(names string) (columns [][2]string) {
	for name := range strings.FieldsSeq(names) {
		if sqlType, ok := columnTypes[name]; ok {
			columns = append(columns, [2]string{name, sqlType})
		} else {
			columns = append(columns, [2]string{name, "VARCHAR"})
		}
	}
	return columns
}

func describeAttempt(f *fleet.Fleet, a *fleet.Attempt, more ...string) []string {
	return append([]string{f.ClusterOf(a.Cluster), a.Job(), a.ID, a.Name, a.Account, a.User, a.Namespace, a.Queue, a.QoS, a.State, a.Status.String()}, more...)
}

func inUTC(t fleet.Time) string {
	if !t.Known() {
		return ""
	}
	return t.Format(time.UTC)
}

func placerOf(f *fleet.Fleet, book *pricing.Book) *placer {
	return &placer{newInventory(f.Machines), book, true}
}

// JobTable has a row for each job, which describes its latest attempt and sums
// them all. One that runs counts up to when it was last seen.
func JobTable(f *fleet.Fleet, book *pricing.Book) Table {
	return Table{columnsOf(attemptColumns + "pool attempts submitted started ended gpu_seconds"), func(yield func([]string) bool) {
		p := placerOf(f, book)
		for attempts := range f.Jobs() {
			var held fleet.GPUTime
			for _, a := range attempts {
				if a.Start.Known() {
					for _, h := range p.holds(a, f.ClusterOf(a.Cluster)) {
						held.Add(h.share.For(f.Held(a, fleet.NoTime).Length()))
					}
				}
			}
			first, last := attempts[0], fleet.Current(attempts)
			started, ended := first.Start, last.End
			if last.Grouped() {
				points := fleet.JobPoints(attempts)
				started, ended = points[fleet.Scheduled], points[fleet.Finished]
			}
			row := describeAttempt(f, last, last.Pool, strconv.Itoa(len(attempts)), inUTC(first.Submit), inUTC(started), inUTC(ended), held.Seconds())
			if row[rawIDColumn] = last.JobID(); !yield(row) {
				return
			}
		}
	}}
}

// HoldTable has a row for each attempt, node and kind of device that it held.
func HoldTable(f *fleet.Fleet, book *pricing.Book) Table {
	return Table{columnsOf(attemptColumns + "pool attempt node model slice gpus started ended gpu_seconds"), func(yield func([]string) bool) {
		p := placerOf(f, book)
		for attempts := range f.Jobs() {
			for i, a := range attempts {
				if !a.Start.Known() {
					continue
				}
				span := f.Held(a, fleet.NoTime)
				for _, h := range p.holds(a, f.ClusterOf(a.Cluster)) {
					gpus, seconds := h.share.String(), h.share.For(span.Length()).Seconds()
					if h.unsized {
						gpus, seconds = "", ""
					}
					if !yield(describeAttempt(f, a, h.pool, strconv.Itoa(i+1), h.node, h.model, h.slice, gpus, inUTC(span.From), inUTC(span.To), seconds)) {
						return
					}
				}
			}
		}
	}}
}
