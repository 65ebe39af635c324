// Package accounts says whose a pod is, by the rules of a config file.
package accounts

import (
	"cmp"
	"path"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Rules are tried in order. A pod that none fits belongs to its namespace.
type Rules []rule

// Closed periods store the JSON of a rule.
type rule struct {
	Cluster   string            `json:"cluster,omitempty"` // patterns; "" is any
	Namespace string            `json:"namespace,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"` // by literal.Key of the label
	Account   string            `json:"account,omitempty"`
	FromLabel string            `json:"from_label,omitempty"`
}

// Parse reads a list of rules.
func Parse(list strictyaml.Value) (rules Rules) {
	pattern := func(value strictyaml.Value) string {
		if _, err := path.Match(value.Text(), ""); err != nil {
			value.Fail("%.40q is not a name, or a pattern such as team-*", value.Text())
		}
		return fleet.Fold(value.Text())
	}
	for _, item := range list.List() {
		fields := item.Fields([]string{"cluster", "namespace", "labels", "account", "from_label"}, map[string]string{"label": "from_label"})
		r := rule{
			Cluster: pattern(fields["cluster"]), Namespace: pattern(fields["namespace"]), Labels: map[string]string{},
			Account: fields["account"].Text(), FromLabel: literal.Key(fields["from_label"].Text()),
		}
		for _, label := range fields["labels"].Pairs() {
			r.Labels[literal.Key(label.Key)] = pattern(label)
		}
		if (r.Account == "") == (r.FromLabel == "") {
			item.Fail(`each rule needs either "account" or "from_label"`)
		}
		rules = append(rules, r)
	}
	return rules
}

var podSources = []fleet.Source{fleet.SourcePodList, fleet.SourceKubernetes, fleet.SourceStateMetrics}

// Apply returns e with the account that the rules give it. One that --map chose stays.
func (rules Rules) Apply(e fleet.Event) fleet.Event {
	if len(rules) == 0 || e.Job == nil || e.Job.Account != e.Job.Namespace || !slices.Contains(podSources, fleet.Source(e.Job.Source)) {
		return e
	}
	// kube-state-metrics has underscores for the dots and slashes of a label's name.
	labels := make(map[string]string, len(e.Job.Labels))
	for name, value := range e.Job.Labels {
		labels[literal.Key(name)] = max(labels[literal.Key(name)], value)
	}
	for _, r := range rules {
		if account := r.accountOf(e.Cluster, e.Job.Namespace, labels); account != "" {
			e.Job = new(*e.Job)
			e.Job.Account = account
			break
		}
	}
	return e
}

func (r rule) accountOf(cluster, namespace string, labels map[string]string) string {
	fits := func(pattern, value string) bool {
		matched, _ := path.Match(pattern, fleet.Fold(value)) // Parse has checked it
		return pattern == "" || matched && value != ""
	}
	for name, pattern := range r.Labels {
		if !fits(pattern, labels[name]) {
			return ""
		}
	}
	if !fits(r.Cluster, cluster) || !fits(r.Namespace, namespace) {
		return ""
	}
	return cmp.Or(r.Account, labels[r.FromLabel])
}
