// Package source holds what all readers of users' files share. Each outside system or format has a package below this
// one, and package detect chooses among them.
//
// A reader is given [Options], which say what a file does not say about itself, and fills a [Result]. The result holds
// the records that were read, and a [Report] of what was skipped or unreadable. A bad record becomes a problem in the
// report, and reading goes on. A reader returns an error only if the whole file must be refused.
//
// Readers of telemetry add their rows to [Samples], which passes them on to storage instead of keeping them.
package source
