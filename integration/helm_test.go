//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// serviceMonitorDefinition stands in for the Prometheus Operator's definition, and checks no field. To test with
// the real one, set GPUTALLY_TEST_SERVICEMONITORS to its file.
const serviceMonitorDefinition = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
	"metadata": {"name": "servicemonitors.monitoring.coreos.com"},
	"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced",
		"names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
		"versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

// valuesWithEveryOption turn on the optional parts of the chart. They are only validated, and never installed.
const valuesWithEveryOption = `
tokensSecret: mine
imagePullSecrets: [{name: pull}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
server:
  follow: false
  replicas: 2
  storesSecret: stores
  tlsSecret: tls
  filesSecret: files
  storage: {className: fast}
agent: {runtimeClassName: nvidia}
`

const installedValues = `
serviceMonitor: {enabled: true}
server: {prices: {prices: [{rate: 2.5}]}, config: {budgets: {default: 4000000}}}
`

// The chart, installed as the release "tally", has these objects.
const (
	chartServer = "statefulset/tally-gputally"
	chartAgents = "daemonset/tally-gputally-agent"
	chartConfig = "configmap/tally-gputally"
	chartTokens = "secret/tally-gputally-tokens"
	chartRole   = "clusterrole/tally-gputally-default"
)

// helm runs a command such as "install" on our chart, and returns its output.
func (k *kubernetes) helm(command, valuesFile string) string {
	k.t.Helper()
	return output(k.t, "", "helm", command, "--values="+valuesFile, "tally", "../deploy/helm/gputally",
		"--kubeconfig", k.admin, "--namespace", "default")
}

// get applies a Go template to an object.
func (k *kubernetes) get(object, template string) string {
	k.t.Helper()
	return k.kubectl("", "get", object, "-o", "go-template="+template)
}

func TestChartIsTakenByAnAPIServerAndItsServerStarts(t *testing.T) {
	t.Parallel()
	k := startKubernetes(t, "--allow-privileged")
	realDefinition := os.Getenv("GPUTALLY_TEST_SERVICEMONITORS")
	if realDefinition != "" {
		k.kubectl("", "create", "-f", realDefinition)
	} else {
		k.kubectl(serviceMonitorDefinition, "create", "-f", "-")
	}
	k.kubectl("", "wait", "--for", "condition=established", "crd", "--all")

	dir := t.TempDir()
	everyOption := writeFile(t, dir, "every-option.yaml", valuesWithEveryOption)
	values := writeFile(t, dir, "values.yaml", installedValues)
	for _, file := range []string{everyOption, values} {
		k.kubectl(k.helm("template", file), "apply", "--dry-run=server", "--validate=strict", "-f", "-")
	}
	k.helm("install", values)
	checkUpgradeWithGPUOperator(t, k, values)

	shippedRules := k.get("clusterrole/gputally", "{{.rules}}")
	chartRules := k.get(chartRole, "{{.rules}}")
	if chartRules != shippedRules {
		t.Errorf("the chart's role is %s, and the one that the follower is tested with %s", chartRules, shippedRules)
	}
	checkChartPodsWork(t, k, dir)
}

// checkUpgradeWithGPUOperator adds what NVIDIA's GPU Operator would, and checks that an upgrade makes use of it.
func checkUpgradeWithGPUOperator(t *testing.T, k *kubernetes, values string) {
	runtimeClass := func() string {
		return k.kubectl("", "get", chartAgents, "-o", "jsonpath={.spec.template.spec.runtimeClassName}")
	}
	class := runtimeClass()
	if class != "" {
		t.Errorf("the agents ask for the runtime class %q, which the cluster does not have", class)
	}

	// The marker keeps kubectl from reading a document that starts with a brace as JSON.
	applyYAML := func(object string) { k.kubectl("---\n"+object, "apply", "-f", "-") }
	applyYAML(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}`)
	applyYAML(`{apiVersion: v1, kind: Node, ` +
		`metadata: {name: operated, labels: {nvidia.com/gpu.deploy.client: "true"}}}`)
	tokensBefore := k.get(chartTokens, "{{.data}}")
	k.helm("upgrade", values)

	if k.get(chartTokens, "{{.data}}") != tokensBefore {
		t.Error("an upgrade changed the tokens")
	}
	class = runtimeClass()
	if class != "nvidia" {
		t.Errorf("the agents have the runtime class %q, and not GPU Operator's", class)
	}
	nodeSelector := k.get(chartAgents, "{{.spec.template.spec.nodeSelector}}")
	wantText(t, nodeSelector, "gpu.deploy.client:true", "gpu.present:true")
}

// checkChartPodsWork does a kubelet's work. It writes the pods' files into dir, and runs their commands with local
// paths in place of the containers' own.
func checkChartPodsWork(t *testing.T, k *kubernetes, dir string) {
	configDir := filepath.Join(dir, "config")
	check(t, os.Mkdir(configDir, 0o700))
	for _, name := range []string{"gputally.yaml", "prices.yaml"} {
		writeFile(t, configDir, name, k.get(chartConfig, `{{index .data "`+name+`"}}`))
	}
	tokenDir := filepath.Join(dir, "tokens")
	check(t, os.Mkdir(tokenDir, 0o700))
	for _, role := range []string{"admin", "ingest", "viewer", "agent", "steps"} {
		writeFile(t, tokenDir, role, k.get(chartTokens, "{{.data."+role+" | base64decode}}"))
	}

	address := freeAddress(t)
	url := "http://" + address
	toLocal := strings.NewReplacer(
		"/etc/gputally", dir,
		"/var/lib/gputally", t.TempDir(),
		"/spool", t.TempDir(),
		"=/host", "="+t.TempDir(),
		":8231", address,
	)
	getOfContainer := func(object, template string) string {
		return k.get(object, "{{with index .spec.template.spec.containers 0}}"+template+"{{end}}")
	}
	runContainer := func(object string, environment ...string) {
		args := strings.Fields(toLocal.Replace(getOfContainer(object, "{{range .args}}{{.}} {{end}}")))
		// A container that names no command runs the image's entry point.
		command := getOfContainer(object, "{{range .command}}{{.}}{{else}}gputally{{end}}")
		program := filepath.Join(filepath.Dir(binary), command)
		start(t, nil, "env", slices.Concat(environment, []string{program}, args)...)
	}

	runContainer(chartServer, "KUBECONFIG="+k.reader)
	const secretKeys = "{{range .env}}{{with .valueFrom}}{{with .secretKeyRef}}{{.key}}{{end}}{{end}}{{end}}"
	agentRole := getOfContainer(chartAgents, secretKeys)
	if agentRole != "agent" {
		t.Errorf("the agents have the token of the role %q", agentRole)
	}
	runContainer(chartAgents,
		"GPUTALLY_SERVER="+url,
		"GPUTALLY_AGENT_NODE=n1",
		"GPUTALLY_AGENT_LISTEN=127.0.0.1:0",
		"GPUTALLY_TOKEN_FILE="+filepath.Join(tokenDir, agentRole))
	waitForAnswer(t, url+"/readyz", "ok")

	viewerSees := func(want string, args ...string) {
		args = append(args, "--server", url, "--token-file", filepath.Join(tokenDir, "viewer"))
		eventually(t, want, func() bool {
			said, _ := exec.CommandContext(t.Context(), binary, args...).Output() // It fails until there is data.
			return strings.Contains(string(said), want)
		})
	}
	viewerSees("up to date", "clusters")
	viewerSees("4,000,000.00", "budgets")
	viewerSees("n1", "query", "SELECT node FROM agent_status")
}
