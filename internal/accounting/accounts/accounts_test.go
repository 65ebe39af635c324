package accounts

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

func parse(text string) (Rules, error) {
	return strictyaml.Load("rules.yaml", []byte(text), func(list strictyaml.Located[Config]) (Rules, error) {
		return list.Value.Rules()
	})
}

func TestTheFirstRuleThatFitsCounts(t *testing.T) {
	rules, err := parse(`
- {cluster: lab, account: research}
- {from_label: example.org/team}
- {namespace: "vision-*", labels: {tier: "*"}, account: tiered}
- {namespace: "Vision-*", account: vision}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ cluster, namespace, label, want string }{
		{"lab", "vision-a", "example.org/team", "research"},
		{"prod", "vision-a", "example.org/team", "red"},
		{"prod", "vision-a", "example_org_team", "red"}, // as kube-state-metrics spells it
		{"prod", "vision-a", "tier", "tiered"},
		{"prod", "vision-a", "other", "vision"},
		{"prod", "speech", "tier", "speech"},
	} {
		job := &fleet.JobEvent{
			Source:    string(fleet.SourceKubernetes),
			Account:   c.namespace,
			Namespace: c.namespace,
			Labels:    map[string]string{c.label: "red"},
		}
		got := rules.Apply(fleet.Event{Cluster: c.cluster, Job: job}).Job.Account
		if got != c.want || job.Account != c.namespace {
			t.Errorf("%v: %s", c, got)
		}
	}
	for _, job := range []fleet.JobEvent{
		{Source: string(fleet.SourceSlurm)},
		{Source: string(fleet.SourcePodList), Account: "mapped", Namespace: "ml"},
	} {
		if got := rules.Apply(fleet.Event{Cluster: "lab", Job: &job}).Job.Account; got != job.Account {
			t.Errorf("%+v was given to %s", job, got)
		}
	}
}

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		"- {account: a}\n- {namespace: a}": `rules.yaml:2:`,
		"- {account: a, from_label: b}":    "either",
		"- {namespace: '[', account: a}":   "pattern",
		"- {label: team}":                  "from_label",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
