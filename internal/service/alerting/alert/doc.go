// Package alert turns rules into notifications.
//
// A Rule is either built in (builtin*.go) or a SQL query (sql.go). Checking a rule against a World,
// which is the fleet as of one moment, gives matches: one for each thing that is wrong. The rule's
// templates then word them (template.go).
//
// The Engine turns matches into alerts (state.go), and keeps those in the books. An alert is
// pending until its match has lasted for the rule's For. It then fires, and it resolves when the
// match is gone. While a Silence covers a firing alert, the alert is silenced.
//
// Each Receiver has a notifier (notifier.go), which sends it every change of state. What a receiver
// has been told is stored with the alert, so a restart neither repeats nor loses a message.
//
// Replay runs a rule over past times, to show what it would have fired.
package alert
