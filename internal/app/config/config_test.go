package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

const whole = `listen: 127.0.0.1:1
timezone: Europe/Paris
log: {format: JSON, level: warn}
tls: {cert_file: c, key_file: k}
tokens: [{file: a}, {file: b, read_only: true}, {file: c, accounts: [x]}, {file: d, role: ingest}, {file: e, accounts: []}]
oidc: {issuer: "https://id.example.org", client_id: c, client_secret_file: s, url: "https://example.org/gpus/", groups: {ops: {role: admin}, x: {accounts: [x]}}}
clusters: [{scheduler: slurm, history: 9d}]
accounts: [{namespace: "a-*", account: a}]
idle: {below_percent: 3, after: 10m}
budgets: {x: 100}
limits: {series: 5, query_memory: 1GiB}
forward: [{type: influx, url: "http://i.example.org/write", token_file: t}]
recorder: {models: {h: {tflops: 1, vram: 1GiB}}}
alerts: {rules: [{name: r, sql: SELECT 1, summary: "{{.a}}"}], receivers: [{type: slack, url: "http://s.example.org"}]}
`

// parser gives every path the same small file, so that no text can make it read another.
func parser(t testing.TB) func(text string) (*File, error) {
	secret := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, []byte("\uFEFFhunter2\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(text string) (*File, error) {
		return parse("c.yaml", []byte(text), func(value strictyaml.Value) string { return map[bool]string{true: secret}[value.Text() != ""] })
	}
}

func TestAccess(t *testing.T) {
	f, err := parser(t)(whole)
	if err != nil {
		t.Fatal(err)
	}
	var roles []access.Role
	for _, token := range f.Access.Tokens {
		roles = append(roles, token.Role)
	}
	if last := f.Access.Tokens[4]; !slices.Equal(roles, []access.Role{"admin", "viewer", "viewer", "ingest", "viewer"}) || last.Scope.All() || last.Secret != "hunter2" {
		t.Errorf("%+v", f.Access.Tokens)
	}
	if f.Provider.Callback != "https://example.org/gpus/auth/callback" || f.Access.Groups["x"].Scope.All() || f.Access.Groups["ops"].Role != access.Admin {
		t.Errorf("%+v", f)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	parse := parser(t)
	for _, c := range [][3]string{
		{"JSON", "xml", "c.yaml:3: log: there is no log format"}, {", key_file: k", "", "c.yaml:4: tls: it needs both"},
		{"role: ingest", "role: ingest, accounts: [x]", "c.yaml:5: tokens: only a viewer"}, {"read_only: true", "read_only: true, role: admin", "read_only is the role viewer"},
		{"https://id", "http://id", "c.yaml:6: issuer: use https"}, {"client_id: c, ", "", "lacks client_id"}, {"role: admin}", "role: ingest}", "people are viewers or admins"},
		{"client_secret_file: s", "client_secret: hunter2", `did you mean "client_secret_file"`},
	} {
		if _, err := parse(strings.Replace(whole, c[0], c[1], 1)); err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", c[1], err)
		}
	}
}

func TestEveryKeyIsReloadedOrSaidNotToBe(t *testing.T) {
	parse := parser(t)
	before, _ := parse(whole)
	after, _ := parse(strings.NewReplacer("x: 100", "x: 200", "series: 5", "series: 6", "10m", "11m", "{ops:", "{root:").Replace(whole))
	if got := before.AwaitRestart(after); !slices.Equal(got, []string{"findings", "idle", "limits"}) {
		t.Error(got)
	}
	for _, key := range keysUnder("") {
		if _, isFixed := before.fixed()[key]; isFixed == slices.Contains([]string{"prices", "budgets", "alerts", "tokens"}, key) {
			t.Error(key)
		}
	}
}

func FuzzConfig(f *testing.F) {
	for line := range strings.Lines(whole) {
		f.Add(line)
	}
	f.Add("findings: {slow_start: 1h}\ntraining: {hang: 1m}\nretention: 3d\nhourly_retention: forever\nforward: [{type: file, path: p, precision: ms, keep: 2}]")
	parse := parser(f)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if err != nil && !strings.HasPrefix(err.Error(), "c.yaml") {
			t.Fatal("the error names no file:", err)
		}
		for i := 0; err == nil && i < len(file.Access.Tokens); i++ {
			if token := file.Access.Tokens[i]; token.Secret == "" || token.Role != access.Viewer && !token.Scope.All() {
				t.Fatalf("%+v", token)
			}
		}
	})
}
