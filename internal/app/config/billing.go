package config

import (
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// parseFindings takes how long a GPU must be quiet to be idle.
func parseFindings(value strictyaml.Value, idle fleet.Millis) (rules findings.Rules, creditFaults bool) {
	rules = findings.DefaultRules
	rules.IdleAfter = idle
	fields := value.Fields(keysUnder("findings"), map[string]string{"credit": "credit_faults"})
	for name, into := range map[string]*fleet.Millis{"idle_after": &rules.IdleAfter, "slow_start": &rules.SlowStart, "checkpoint_every": &rules.CheckpointEvery} {
		if field := fields[name]; field.Present() {
			length, err := ParseLength(field.Text())
			if field.Check(err); length == 0 {
				field.Fail("use a length of time above 0")
			}
			*into = fleet.Millis(length.Milliseconds())
		}
	}
	return rules, parseSwitch(fields["credit_faults"], false)
}

func parseBudgets(value strictyaml.Value) (budgets []billing.Budget) {
	for _, pair := range value.Pairs() {
		amount, err := pricing.ParseAmount(pair.Text())
		if pair.Check(err); err == nil && amount.Sign() <= 0 {
			pair.Fail("a budget is an amount above 0")
		}
		budgets = append(budgets, billing.Budget{Account: pair.Key, Monthly: amount})
	}
	return budgets
}
