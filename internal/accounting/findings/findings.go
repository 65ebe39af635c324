// Package findings says which held time was lost, and what is to blame for it.
package findings

import (
	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

type (
	Finding     = ledger.Finding
	FindingList = ledger.FindingList
	Loss        = ledger.Loss
	Review      = ledger.Review
	Rules       = ledger.Rules
	Choice      = ledger.Choice
	NodeList    = ledger.NodeList
	Damage      = ledger.Damage
)

const (
	Acknowledged = ledger.Acknowledged
	Muted        = ledger.Muted
	Open         = ledger.Open
	KindFault    = ledger.KindFault
	KindIdle     = ledger.KindIdle
	KindPartial  = ledger.KindPartial
	KindStranded = ledger.KindStranded
)

var (
	Kinds        = ledger.Kinds
	DefaultRules = ledger.DefaultRules
	ParseChoice  = ledger.ParseChoice
)

func List(f *fleet.Fleet, q ledger.Query, rules Rules, choice Choice) (*FindingList, error) {
	q.Rules = rules
	return ledger.ListFindings(f, q, choice)
}

func ListNodes(f *fleet.Fleet, q ledger.Query, rules Rules) (*NodeList, error) {
	q.Rules = rules
	return ledger.ListNodes(f, q)
}

func AddVictims(list *activity.FaultList, f *fleet.Fleet, q ledger.Query, rules Rules) error {
	q.Rules = rules
	return ledger.AddVictims(list, f, q)
}
