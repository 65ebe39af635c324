// Package wire has the bodies of the API's requests and answers, for the server and its clients to share.
// Their JSON is public, and their names are those of the OpenAPI schemas.
//
// Where an answer is simply a value of a lower layer, such as a ledger.Statement, it has no type here.
package wire

import (
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
)

// How a demo server marks its answers.
const (
	SimulatedHeader = "Gputally-Simulated"
	SimulatedNotice = "This is a demo: all of its data is simulated."
)

// OwnerOnly is the answer to other users of the machine while a server has no tokens.
const OwnerOnly = "this server has no tokens, so only the user who started it may use it; " +
	"that user can make you one with `gputally token create`"

// Signature says who did something to the books, and why.
type Signature struct {
	Reason string `json:"reason,omitempty" maxLength:"1000"`
	By     string `json:"by,omitempty" maxLength:"200" doc:"As the caller states it. The name of an issued token is added, and that of someone who signed in takes its place."`
}

// TokenList is the tokens that were issued, without their secrets.
type TokenList struct {
	Tokens []access.Token `json:"tokens"`
}

// AuditPage is entries of the audit log, latest first.
type AuditPage struct {
	Entries []audit.Entry `json:"entries"`
	Count   int           `json:"entry_count" doc:"Before offset and limit."`
}

// Reloaded says what a reload of the configuration did.
type Reloaded struct {
	PricesChanged bool     `json:"prices_changed"`
	Rules         int      `json:"rules"`
	AwaitRestart  []string `json:"await_restart" doc:"Keys that have changed, and apply only after a restart."`
}
