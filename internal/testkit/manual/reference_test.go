package manual

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/cli"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/alerting/alert"
)

var update = flag.Bool("update", false, "write docs/reference")

const root = "../../../"

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func wantPage(t *testing.T, name, text string) {
	path, text := root+"docs/reference/"+name, "<!-- Written by: go test ./internal/testkit/manual -update -->\n"+text
	if *update {
		must(t, os.WriteFile(path, []byte(text), 0o600))
	} else if kept, _ := os.ReadFile(path); string(kept) != text {
		t.Errorf("%s is out of date; run go test ./internal/testkit/manual -update", name)
	}
}

func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func heading(cells ...string) string {
	return "\n" + row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, below := range cmd.Commands() {
		if below.IsAvailableCommand() {
			eachCommand(below, visit)
		}
	}
}

func TestCommands(t *testing.T) {
	list, sections := heading("Command", "Does"), ""
	eachCommand(cli.Command(), func(cmd *cobra.Command) {
		if !cmd.HasParent() || !cmd.Runnable() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "gputally ")
		list += row(fmt.Sprintf("[`%s`](#%s)", name, strings.ReplaceAll(name, " ", "-")), cmd.Short)
		parts := []string{cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short), cmd.Example, strings.TrimRight(cmd.LocalFlags().FlagUsages(), "\n")}
		sections += "\n## " + name + "\n\n```text\n" + strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n") + "\n```\n"
	})
	wantPage(t, "cli.md", "# Commands\n\nResults go to standard output, and progress and warnings to standard error. The exit status is 0 when all is done, "+
		"1 on a failure or when some records were unreadable, and 2 for wrong usage.\n"+list+sections)
}

func TestConfig(t *testing.T) {
	page := "# The config file\n\n[Server](../operating/server.md#configuration) says how it goes with flags and variables, and what is reloaded. " +
		"Paths are relative to the file's folder.\n" + heading("Key", "Default", "Meaning")
	for _, key := range config.Keys {
		page += row("`"+key.Path+"`", key.Default, key.Meaning)
	}
	wantPage(t, "config.md", page)
}

func ask(t *testing.T, address, body string) string {
	request, err := http.NewRequestWithContext(t.Context(), map[bool]string{true: "GET", false: "POST"}[body == ""], address, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if must(t, err); response.StatusCode/100 != 2 {
		t.Fatal(address, string(answer))
	}
	return string(answer)
}

func TestAPI(t *testing.T) {
	var description struct {
		Paths map[string]map[string]struct {
			Summary    string
			Parameters []struct{ Name, In string }
		}
	}
	must(t, json.Unmarshal([]byte(ask(t, apptest.Start(t)+"/api/openapi.json", "")), &description))
	who := map[access.Need]string{
		access.Public:         "Anyone",
		access.ReadingOwn:     "Any viewer",
		access.ReadingAll:     "A viewer of all accounts",
		access.Following:      "Ingest, or a viewer of all accounts",
		access.Importing:      "Ingest",
		access.SendingEvents:  "Ingest, or agent for faults",
		access.SendingSamples: "Agent or ingest",
		access.SendingSteps:   "Steps or ingest",
		access.Administering:  "Admin",
	}
	page := "# API\n\nA server describes every parameter and field at `/api/openapi.json`. [Server](../operating/server.md#api) has the conventions, and " +
		"[Telemetry](../operating/telemetry.md#live-data) the WebSocket. An admin may use every route.\n" + heading("Route", "[Who](../operating/access.md#roles)", "Purpose", "Parameters")
	for _, path := range slices.Sorted(maps.Keys(description.Paths)) {
		for _, method := range slices.Sorted(maps.Keys(description.Paths[path])) {
			operation, route := description.Paths[path][method], strings.ToUpper(method)+" "+path
			var names []string
			for _, parameter := range operation.Parameters {
				if parameter.In == "query" {
					names = append(names, "`"+parameter.Name+"`")
				}
			}
			page += row("`"+route+"`", who[server.NeedOf(route)], operation.Summary, strings.Join(names, " "))
		}
	}
	wantPage(t, "api.md", page)
}

// busyServer has something of each kind that has metrics.
func busyServer(t *testing.T) string {
	dir, sink := t.TempDir(), httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(sink.Close)
	forwarder, err := forward.Start(t.Context(), dir, []forward.Target{{Name: "f", Type: "influx", URL: sink.URL + "/write?db=a"}}, nil, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, forwarder.Close()) })
	options := app.Options{Forwarder: forwarder}
	options.Alerts.Receivers = []alert.Receiver{{Name: "r", Type: alert.Webhook, URL: &url.URL{Scheme: "http", Host: sink.Listener.Addr().String()}}}
	s := apptest.Open(t, t.TempDir(), options)
	if s.Samples == nil {
		t.Skip("this build has no sample store")
	}
	ask(t, s.URL+"/api/v1/import", "prices: [{rate: 2}]")
	ask(t, s.URL+"/api/v1/events", strings.ReplaceAll(`{"events": [{"kind": "feed", "id": "c", "cluster": "c", "observed": "NOW", "feed": {"scheduler": "slurm", "seen": "NOW", "period_seconds": "60"}},
		{"kind": "job", "id": "1", "observed": "NOW", "job": {"gpus": [{"count": "1"}], "submit": "2026-01-01T00:00:00Z", "start": "2026-01-01T00:01:00Z"}}]}`, "NOW", time.Now().UTC().Format(time.RFC3339)))
	var steps string
	for n := range 200 {
		steps += fmt.Sprintf(`{"run": "r", "rank": %d, "world": 4, "step": %d, "ts_ms": %d, "step_ms": 100, "wait_ms": 5, "forward_ms": 95}`+"\n", n%4, n/4, time.Now().UnixMilli()-5000+int64(n/4*100))
	}
	ask(t, s.URL+"/api/v1/steps", steps)
	return s.URL
}

func TestMetrics(t *testing.T) {
	var named []string
	sources, _ := filepath.Glob(root + "internal/api/metrics/*.go")
	for _, source := range append(sources, root+"internal/api/server/writes.go", root+"internal/service/ingest/ingest.go") {
		text, err := os.ReadFile(source)
		if must(t, err); !strings.HasSuffix(source, "_test.go") {
			for _, name := range regexp.MustCompile(`"((?:gputally|pf_metric)_\w+)"`).FindAllStringSubmatch(string(text), -1) {
				named = append(named, name[1])
			}
		}
	}
	address, scrape := busyServer(t), ""
	lacking := func() []string {
		scrape = ask(t, address+"/metrics", "")
		return slices.DeleteFunc(slices.Clone(named), func(name string) bool { return strings.Contains(scrape, "# HELP "+name+" ") })
	}
	for deadline := time.Now().Add(30 * time.Second); len(lacking()) > 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("busyServer must bring about", lacking())
		}
	}
	page := "# Metrics\n\nThese are the server's, at `/metrics`, beside Go's and the process's usual ones and [the families of live runs' ranks](../reference/go-packages.md#reporting-training-steps). " +
		"[Jobs](../concepts/jobs.md#metrics) has the labels of `pf_metric_*`, and [Agent](../operating/agent.md#as-a-prometheus-exporter) an agent's metrics.\n" + heading("Name", "Type", "Labels", "Meaning")
	slices.Sort(named)
	for _, name := range slices.Compact(named) {
		family := regexp.MustCompile(`# HELP ` + name + ` (.*)\n# TYPE \w+ (\w+)\n(.*)`).FindStringSubmatch(scrape)
		var labels []string
		for _, label := range regexp.MustCompile(`[{,](\w+)="`).FindAllStringSubmatch(family[3], -1) {
			if label[1] != "le" {
				labels = append(labels, "`"+label[1]+"`")
			}
		}
		page += row("`"+name+"`", family[2], strings.Join(labels, " "), family[1])
	}
	wantPage(t, "metrics.md", page)
}
