package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
	"github.com/gputally/gputally/internal/text/words"
)

// Alerts are what a config file says of alerts.
type Alerts struct {
	alert.Config
	Written []alert.Definition
}

func parseAlerts(value strictyaml.Value, file string, path pathOf) (s Alerts) {
	fields := value.Fields(keysUnder("alerts"), map[string]string{"interval": "every", "webhooks": "receivers", "routes": "receivers"})
	if every := fields["every"]; every.Present() {
		var err error
		if s.Every, err = ParseLength(every.Text()); err != nil || s.Every < time.Second || s.Every > 10*time.Minute {
			every.Fail("use a time from 1s to 10m")
		}
	}
	if link := fields["link"]; link.Present() {
		s.Link = parseURL(link, link.Text()).String()
	}
	if s.Rules = alert.Builtin(); !parseSwitch(fields["builtin"], true) {
		s.Rules = s.Rules[:0]
	}
	for _, item := range fields["rules"].List() {
		s.addRule(item, file)
	}
	for _, item := range fields["receivers"].List() {
		r := parseReceiver(item, alert.Names(s.Rules), path)
		if slices.ContainsFunc(s.Receivers, func(other alert.Receiver) bool { return other.Name == r.Name }) {
			item.Fail("two are called %q; give each a name", r.Name)
		}
		s.Receivers = append(s.Receivers, r)
	}
	return s
}

func (s *Alerts) addRule(item strictyaml.Value, file string) {
	fields := item.Fields(keysUnder("alerts.rules"),
		map[string]string{"alert": "name", "expr": "sql", "query": "sql", "threshold": "above", "annotations": "summary", "message": "summary"})
	d := alert.Definition{
		Name: fields["name"].Text(), SQL: fields["sql"].Text(), For: fields["for"].Text(), Severity: fields["severity"].Text(),
		Summary: fields["summary"].Text(), Description: fields["description"].Text(), Labels: map[string]string{},
	}
	for _, label := range fields["labels"].Pairs() {
		d.Labels[label.Key] = label.Text()
	}
	if above := fields["above"]; above.Present() {
		number, err := strconv.ParseFloat(strings.TrimSuffix(above.Text(), "%"), 64)
		if d.Above = &number; err != nil {
			above.Fail("use a number")
		}
	}
	rule, err := alert.Compile(d)
	if item.Check(err); err != nil {
		return
	} else if slices.ContainsFunc(s.Written, func(other alert.Definition) bool { return literal.Key(other.Name) == literal.Key(d.Name) }) {
		item.Fail("two are called %q", d.Name)
	}
	rule.Origin, rule.AwaitsTables = fmt.Sprint(file, ":", item.Line()), parseSwitch(fields["awaits_tables"], false)
	s.Written, s.Rules = append(s.Written, d), slices.DeleteFunc(s.Rules, func(other *alert.Rule) bool { return other.Name == rule.Name })
	if parseSwitch(fields["enabled"], true) {
		s.Rules = append(s.Rules, rule)
	}
}

func parseReceiver(item strictyaml.Value, rules []string, path pathOf) alert.Receiver {
	fields := item.Fields(keysUnder("alerts.receivers"), map[string]string{"account": "accounts", "token": "token_file"})
	r := alert.Receiver{Type: fleet.Fold(fields["type"].Text())}
	if r.Name = cmp.Or(fields["name"].Text(), r.Type); !slices.Contains(alert.Types, r.Type) {
		item.Fail("each needs a type; %s", words.Suggest(r.Type, alert.Types))
	}
	address := fields["url"].Text()
	for key, secret := range map[string]*string{"url_file": &address, "token_file": &r.Token} {
		if name := path(fields[key]); name != "" {
			var err error
			*secret, err = ReadSecret(name)
			fields[key].Check(err)
		}
	}
	if r.URL = parseURL(item, address); fields["url"].Present() && fields["url_file"].Present() {
		item.Fail("give either url or url_file")
	}
	for _, account := range fields["accounts"].List() {
		r.Accounts = append(r.Accounts, account.Text())
	}
	for _, rule := range fields["rules"].List() {
		if r.Rules = append(r.Rules, rule.Text()); !slices.Contains(rules, rule.Text()) {
			rule.Fail("there is no rule %.40q; %s", rule.Text(), words.Suggest(rule.Text(), rules))
		}
	}
	return r
}

// parseURL does not repeat the text, which may be a secret.
func parseURL(at strictyaml.Value, text string) *url.URL {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		at.Fail("it needs a URL that starts with http:// or https://")
		return new(url.URL)
	}
	return address
}
