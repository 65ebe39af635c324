// Package runs keeps the training runs of a server: the live ones in memory, and all of them in the books.
//
// # Names, parts and runs
//
// A run is identified by its name within one account and cluster. But a line of steps names only its job, whose
// record may arrive later or be moved to another account. So a run has no stored owner. Lines are summed by [Part],
// which is one attempt as one job ran it (part.go). Whenever parts are read, they are grouped into runs by the
// accounts that their jobs have at that time (group.go), and each group is judged to give a [Run] (judge.go).
//
// The [Registry] has an entry for each name in use, which holds all the parts of that name and has its own mutex.
// An entry's mutex is taken before the registry's, never after it.
//
// # Writing
//
// The lines of a request come in a [Batch]. When it is closed, and at each [Registry.Tick], the entries that are due
// are flushed (flush.go): their runs are judged, their losses are recorded as events (losses.go), a changed verdict
// is announced, and they are saved (stored.go).
//
// Saving a large run after every request would take most of a core. So a running run is saved only now and then,
// and after a crash the steps that came since are read back from the sample table of steps (recover.go, table.go).
// A line that would not be found there is saved before its request is answered.
//
// # Reading
//
// [Registry.FindByName], [Registry.List] and [Registry.Live] return runs (read.go).
package runs
