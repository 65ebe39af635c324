// Package config reads a server's YAML file.
package config

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/recorder"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// File is what one says. What is zero has its default.
type File struct {
	Basics
	Hosts        []string
	Access       access.Settings
	Provider     access.ProviderSettings
	Samples      Samples
	Idle         activity.Rules
	Training     diagnose.Rules
	Findings     findings.Rules
	CreditFaults bool
	Budgets      []billing.Budget
	Alerts       Alerts
	Clusters     []Cluster
	Accounts     accounts.Rules
	NoRecorder   bool
	Hardware     recorder.Hardware
}

// Basics are the settings that a flag can give too.
type Basics struct {
	Listen, Data, Zone, Prices string
	// BooksURL and SamplesURL are empty for the data directory's own stores.
	BooksURL, SamplesURL string
	CertFile, KeyFile    string
	LogFormat, LogLevel  string
}

// pathOf reads a value as a path, which is relative to the file's folder.
type pathOf func(strictyaml.Value) string

// Read also reads the secrets that the file names.
func Read(name string) (*File, error) {
	text, err := strictyaml.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return parse(name, text, func(value strictyaml.Value) string {
		if text := value.Text(); text == "" || filepath.IsAbs(text) {
			return text
		}
		return filepath.Join(filepath.Dir(name), value.Text())
	})
}

func parse(name string, text []byte, path pathOf) (*File, error) {
	file, top := strictyaml.Parse(name, text)
	fields := top.Fields(keysUnder(""), map[string]string{"tz": "timezone", "kubernetes": "clusters", "slurm": "clusters", "logging": "log", "sso": "oidc"})
	f := &File{Basics: parseBasics(fields, path), Hosts: texts(fields["hosts"])}
	for _, item := range fields["tokens"].List() {
		f.Access.Tokens = append(f.Access.Tokens, parseToken(item, path))
	}
	if oidc := fields["oidc"]; oidc.Present() {
		f.parseSignIn(oidc, path)
	}
	f.Samples.parse(fields, path)
	f.Idle = parseIdle(fields["idle"])
	f.Clusters, f.Accounts = parseClusters(fields["clusters"], path), accounts.Parse(fields["accounts"])
	f.NoRecorder, f.Hardware = parseRecorder(fields["recorder"])
	f.Training = parseTraining(fields["training"])
	f.Findings, f.CreditFaults = parseFindings(fields["findings"], f.Idle.After)
	f.Budgets = parseBudgets(fields["budgets"])
	f.Alerts = parseAlerts(fields["alerts"], name, path)
	return f, file.Err()
}

func parseBasics(fields map[string]strictyaml.Value, path pathOf) Basics {
	tls := fields["tls"].Fields(keysUnder("tls"), map[string]string{"cert": "cert_file", "certificate": "cert_file", "key": "key_file"})
	log := fields["log"].Fields(keysUnder("log"), nil)
	b := Basics{
		Listen: fields["listen"].Text(), Data: path(fields["data"]), Zone: fields["timezone"].Text(), Prices: path(fields["prices"]),
		BooksURL: fields["books"].Text(), SamplesURL: fields["samples"].Text(),
		CertFile: path(tls["cert_file"]), KeyFile: path(tls["key_file"]), LogFormat: log["format"].Text(), LogLevel: log["level"].Text(),
	}
	if b.Zone != "" {
		_, err := literal.Zone(b.Zone)
		fields["timezone"].Check(err)
	}
	if b.CertFile == "" || b.KeyFile == "" {
		fields["tls"].Fail("it needs both cert_file and key_file")
	}
	_, err := NewLogger(nil, b.LogFormat, b.LogLevel)
	fields["log"].Check(err)
	return b
}

func texts(list strictyaml.Value) (all []string) {
	for _, item := range list.List() {
		all = append(all, item.Text())
	}
	return all
}

// ReadSecret reads a file of one line.
func ReadSecret(path string) (string, error) {
	text, err := strictyaml.ReadFile(path)
	secret := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	if err == nil && (secret == "" || strings.ContainsAny(secret, "\r\n")) {
		err = fmt.Errorf("%s: a token file holds one line", path)
	}
	return secret, err
}

// secretAt reads the file that a value names, if it is there.
func secretAt(value strictyaml.Value, path pathOf) string {
	name := path(value)
	if name == "" {
		return ""
	}
	secret, err := ReadSecret(name)
	value.Check(err)
	return secret
}

func parseTraining(value strictyaml.Value) (rules diagnose.Rules) {
	fields := value.Fields(keysUnder("training"), nil)
	for name, into := range map[string]*time.Duration{"hang": &rules.Hang, "patience": &rules.Patience} {
		if field := fields[name]; field.Present() {
			var err error
			*into, err = ParseLength(field.Text())
			field.Check(err)
		}
	}
	return rules
}

func parseIdle(value strictyaml.Value) activity.Rules {
	rules, fields := activity.DefaultRules, value.Fields(keysUnder("idle"), map[string]string{"below": "below_percent", "for": "after"})
	var err error
	if below := fields["below_percent"]; below.Present() {
		if rules.Below, err = strconv.ParseFloat(strings.TrimSuffix(below.Text(), "%"), 64); err != nil || rules.Below != min(max(rules.Below, 0.01), 100) {
			below.Fail("use a percentage over 0 and up to 100")
		}
	}
	if after := fields["after"]; after.Present() {
		rules.After, err = activity.ParseAfter(after.Text())
		after.Check(err)
	}
	return rules
}
