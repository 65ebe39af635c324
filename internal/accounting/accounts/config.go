package accounts

import (
	"fmt"
	"path"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Config is the list of rules as the config file has it.
type Config []strictyaml.Located[ruleYAML]

type ruleYAML struct {
	Cluster   namePattern                   `yaml:"cluster"`
	Namespace namePattern                   `yaml:"namespace"`
	Labels    strictyaml.Pairs[namePattern] `yaml:"labels"`
	Account   string                        `yaml:"account"`
	FromLabel string                        `yaml:"from_label" suggestFor:"label"`
}

// namePattern is a valid, folded pattern for path.Match.
type namePattern string

func (p *namePattern) UnmarshalText(text []byte) error {
	if _, err := path.Match(string(text), ""); err != nil {
		return fmt.Errorf("%.40q is not a name, or a pattern such as team-*", text)
	}
	*p = namePattern(fleet.Fold(string(text)))
	return nil
}

// Rules checks the rules and returns them. An empty list gives nil, which closed months store as null.
func (c Config) Rules() (Rules, error) {
	var rules Rules
	for _, item := range c {
		written := item.Value
		r := rule{
			Cluster:   string(written.Cluster),
			Namespace: string(written.Namespace),
			Labels:    map[string]string{},
			Account:   written.Account,
			FromLabel: literal.Key(written.FromLabel),
		}
		for _, label := range written.Labels {
			r.Labels[literal.Key(label.Key)] = string(label.Value)
		}
		if (r.Account == "") == (r.FromLabel == "") {
			return nil, item.Errorf(`each rule needs either "account" or "from_label"`)
		}
		rules = append(rules, r)
	}
	return rules, nil
}
