package config

import (
	"reflect"
	"slices"
	"strings"
)

// Key is one that a file may have. The parser takes no other, and the manual is made of these.
type Key struct {
	// Path has a dot below a mapping, or below each item of a list.
	Path, Default, Meaning string
}

// Keys is all of them.
var Keys = []Key{
	{"listen", "`127.0.0.1:8231`", "The address to serve on"},
	{"data", "`$XDG_DATA_HOME/gputally`, or `~/.local/share/gputally`", "The [data directory](../server.md#data-directory)"},
	{"books", "In the data directory", "A `postgres://` [URL](../scaling.md)"},
	{"samples", "In the data directory", "A `clickhouse://` [URL](../scaling.md)"},
	{"timezone", "The local one", "For requests that name no zone"},
	{"prices", "The last that was set", "The file of a [price book](../prices.md)"},
	{"log", "", "What goes to standard error"},
	{"log.format", "`text`", "Or `json`"},
	{"log.level", "`info`", "Or `debug`, `warn` or `error`"},
	{"hosts", "", "A list of the names under which a proxy serves it"},
	{"tls", "Plain HTTP", "See [TLS](../access.md#tls)"},
	{"tls.cert_file", "", "The certificate and its chain, in PEM"},
	{"tls.key_file", "", "Its key"},
	{"tokens", "", "A list of [tokens that are kept in files](../access.md#tokens-in-files)"},
	{"tokens.file", "", "It holds the secret"},
	{"tokens.name", "The file's", "For the audit log"},
	{"tokens.role", "`admin`, or the one that `accounts`, `cluster` or `nodes` is for", "`steps`, `agent`, `ingest`, `viewer` or `admin`"},
	{"tokens.cluster", "All", "The only one whose records an `ingest` token sends"},
	{"tokens.nodes", "All", "A host list of the only ones for which an `agent` token speaks"},
	{"tokens.accounts", "All", "A list of the only ones that it sees"},
	{"tokens.read_only", "`false`", "The same as the role `viewer`"},
	{"oidc", "", "[Signing in](../access.md#signing-in)"},
	{"oidc.issuer", "", "The provider's URL, as its ID tokens spell it"},
	{"oidc.client_id", "", "Of this server, at the provider"},
	{"oidc.client_secret_file", "None: a public client", "It holds the secret"},
	{"oidc.url", "", "Where people reach the dashboard"},
	{"oidc.scopes", "", "A list to ask for beside `openid`, `email` and `profile`"},
	{"oidc.groups_claim", "`groups`", "The claim that lists someone's groups"},
	{"oidc.groups", "", "The groups that are let in, by their exact names"},
	{"oidc.groups.role", "`viewer`", "Or `admin`"},
	{"oidc.groups.accounts", "All", "A list of the only ones that its members see"},
	{"clusters", "", "A list of those to [follow](../clusters.md)"},
	{"clusters.name", "`kubernetes`, or Slurm's own", "No other may have it"},
	{"clusters.scheduler", "", "`kubernetes` or `slurm`"},
	{"clusters.kubeconfig", "As kubectl", "A file"},
	{"clusters.context", "The current one", "In that file"},
	{"clusters.period", "`10s`, or for Slurm `30s`", "Between checks"},
	{"clusters.history", "`30d`", "How far back Slurm's first poll goes"},
	{"accounts", "A pod's namespace", "A list of [rules](../clusters.md#accounts) that say whose a pod is"},
	{"idle", "", "What [idle](../activity.md) means"},
	{"idle.below_percent", "`5`", "A GPU is quiet below this"},
	{"idle.after", "`5m`", "And idle once it has been quiet for this long"},
	{"training", "", "See [Verdicts](../verdicts.md#hangs)"},
	{"training.hang", "`30s`", "The least time without progress that is a hang"},
	{"training.patience", "`30m`", "The same in a run's first steps, and in checkpoints"},
	{"findings", "", "See [Findings](../findings.md#settings)"},
	{"findings.idle_after", "That of `idle`", "The shortest idle spell that is a finding"},
	{"findings.slow_start", "`5m`", "A start that takes longer is one"},
	{"findings.checkpoint_every", "None", "How much work a fault is taken to lose"},
	{"findings.credit_faults", "`false`", "Give accounts back what faults cost their jobs"},
	{"budgets", "", "Each account's [amount for a month](../billing.md#budgets)"},
	{"alerts", "", "See [Alerts](../alerts.md)"},
	{"alerts.every", "`30s`", "Between checks"},
	{"alerts.link", "", "The dashboard's URL, for messages to point at"},
	{"alerts.builtin", "`true`", "Whether the built-in rules apply"},
	{"alerts.rules", "", "A list of your own, and of changes to built-in ones"},
	{"alerts.rules.name", "", "Of the rule"},
	{"alerts.rules.sql", "", "Each of its rows is an alert"},
	{"alerts.rules.for", "", "How long an alert is pending"},
	{"alerts.rules.above", "", "A built-in rule's threshold"},
	{"alerts.rules.severity", "`warning`", "Or `critical` or `info`"},
	{"alerts.rules.labels", "", "Templates, by name"},
	{"alerts.rules.summary", "", "A template"},
	{"alerts.rules.description", "", "A template"},
	{"alerts.rules.enabled", "`true`", "Whether it applies"},
	{"alerts.rules.awaits_tables", "`false`", "Its tables may be yet to be written"},
	{"alerts.receivers", "", "A list of where alerts go"},
	{"alerts.receivers.name", "Its type", "No other may have it"},
	{"alerts.receivers.type", "", "`alertmanager`, `slack` or `webhook`"},
	{"alerts.receivers.url", "", "Where it is"},
	{"alerts.receivers.url_file", "", "It holds a URL that is a secret"},
	{"alerts.receivers.token_file", "", "It holds a bearer token"},
	{"alerts.receivers.accounts", "All", "A list of the only ones that it is told of"},
	{"alerts.receivers.rules", "All", "The same for rules"},
	{"retention", "`30d`", "Of [raw samples](../telemetry.md#retention). It is set at each start, over `gputally tables retention`"},
	{"hourly_retention", "`forever`", "Of their roll-ups"},
	{"limits", "", "See [Limits](../limits.md)"},
	{"limits.tables", "`10000`", "Of samples"},
	{"limits.columns", "`500`", "In one table"},
	{"limits.series", "`1000000`", "In one hour"},
	{"limits.query_time", "`30s`", "Of one query"},
	{"limits.query_memory", "`512MiB`", "Of one query"},
	{"limits.query_rows", "`100000`", "In one answer"},
	{"forward", "", "A list of [targets](../forwarding.md) to send samples on to"},
	{"recorder", "", "See [Recorder](../recorder.md#settings)"},
	{"recorder.enabled", "`true`", "Whether it writes the `tf_*` tables"},
	{"recorder.models", "", "Each model's `tflops` and `vram`"},
	{"recorder.oversell", "", "Each pool's virtual capacity"},
}

func keysUnder(parent string) (names []string) {
	for _, key := range Keys {
		if dot := strings.LastIndexByte(key.Path, '.'); key.Path[:max(dot, 0)] == parent {
			names = append(names, key.Path[dot+1:])
		}
	}
	return names
}

// AwaitRestart returns the keys in which next differs, of those that a reload does not apply.
func (f *File) AwaitRestart(next *File) (keys []string) {
	after := next.fixed()
	for key, value := range f.fixed() {
		if !reflect.DeepEqual(value, after[key]) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (f *File) fixed() map[string]any {
	return map[string]any{
		"listen": f.Listen, "data": f.Data, "books": f.BooksURL, "samples": f.SamplesURL, "timezone": f.Zone, "log": []any{f.LogFormat, f.LogLevel},
		"hosts": f.Hosts, "tls": []any{f.CertFile, f.KeyFile}, "oidc": f.Provider, "clusters": f.Clusters, "accounts": f.Accounts, "idle": f.Idle,
		"training": f.Training, "findings": []any{f.Findings, f.CreditFaults}, "retention": f.Samples.Retention.Raw, "hourly_retention": f.Samples.Retention.Hourly,
		"limits": []any{f.Samples.Limits, f.Samples.QueryLimits}, "forward": f.Samples.Targets, "recorder": []any{f.NoRecorder, f.Hardware},
	}
}
