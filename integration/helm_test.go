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

// This stands for the Prometheus Operator's definition, and checks no field.
const serviceMonitors = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

func TestChartIsTakenByAnAPIServerAndItsServerStarts(t *testing.T) {
	t.Parallel()
	k, dir := startKubernetes(t, "--allow-privileged"), t.TempDir()
	if name := os.Getenv("GPUTALLY_TEST_SERVICEMONITORS"); name != "" {
		k.kubectl("", "create", "-f", name)
	} else {
		k.kubectl(serviceMonitors, "create", "-f", "-")
	}
	k.kubectl("", "wait", "--for", "condition=established", "crd", "--all")
	helm := func(args ...string) string {
		return output(t, "", "helm", slices.Concat(args, []string{"tally", "../deploy/helm/gputally", "--kubeconfig", k.admin, "--namespace", "default"})...)
	}
	get := func(object, path string) string {
		return k.kubectl("", "get", object, "-o", "go-template={{"+path+"}}")
	}
	everything := "--values=" + writeFile(t, dir, "values.yaml", `{tokensSecret: mine, imagePullSecrets: [{name: pull}], serviceMonitor: {enabled: true, labels: {release: prometheus}},
server: {follow: false, replicas: 2, storesSecret: stores, tlsSecret: tls, filesSecret: files, storage: {className: fast}}, agent: {runtimeClassName: nvidia}}`)
	k.kubectl(helm("template", everything), "apply", "--dry-run=server", "--validate=strict", "-f", "-")

	values := "--values=" + writeFile(t, dir, "values.yaml", "serviceMonitor: {enabled: true}\nserver: {prices: {prices: [{rate: 2.5}]}, config: {budgets: {default: 4000000}}}")
	k.kubectl(helm("template", values), "apply", "--dry-run=server", "--validate=strict", "-f", "-")
	helm("install", values)
	runtimeClass := func() string {
		return k.kubectl("", "get", "daemonset/tally-gputally-agent", "-o", "jsonpath={.spec.template.spec.runtimeClassName}")
	}
	if got := runtimeClass(); got != "" {
		t.Errorf("the agents ask for the runtime class %q, which the cluster does not have", got)
	}
	k.kubectl("---\n{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}", "apply", "-f", "-")
	k.kubectl("---\n"+`{apiVersion: v1, kind: Node, metadata: {name: operated, labels: {nvidia.com/gpu.deploy.client: "true"}}}`, "apply", "-f", "-")
	before := get("secret/tally-gputally-tokens", ".data")
	if helm("upgrade", values); get("secret/tally-gputally-tokens", ".data") != before {
		t.Error("an upgrade changed the tokens")
	}
	if got := runtimeClass(); got != "nvidia" {
		t.Errorf("the agents have the runtime class %q, and not GPU Operator's", got)
	}
	wantText(t, get("daemonset/tally-gputally-agent", ".spec.template.spec.nodeSelector"), "gpu.deploy.client:true", "gpu.present:true")
	if got, want := get("clusterrole/tally-gputally-default", ".rules"), get("clusterrole/gputally", ".rules"); got != want {
		t.Errorf("the chart's role is %s, and the one that the follower is tested with %s", got, want)
	}

	// No kubelet runs, so the test lays the pod's files out, and runs its arguments.
	lay := func(folder, name, content string) {
		check(t, os.MkdirAll(filepath.Join(dir, folder), 0o700))
		writeFile(t, filepath.Join(dir, folder), name, content)
	}
	for _, name := range []string{"gputally.yaml", "prices.yaml"} {
		lay("config", name, get("configmap/tally-gputally", `index .data "`+name+`"`))
	}
	for _, role := range []string{"admin", "ingest", "viewer", "agent", "steps"} {
		lay("tokens", role, get("secret/tally-gputally-tokens", ".data."+role+" | base64decode"))
	}
	port := freePort(t)
	url, paths := "http://127.0.0.1:"+port, strings.NewReplacer("/etc/gputally", dir, "/var/lib/gputally", t.TempDir(), "/spool", t.TempDir(), "=/host", "="+t.TempDir(), ":8231", "127.0.0.1:"+port)
	run := func(object string, environment ...string) {
		args := strings.Fields(paths.Replace(get(object, `range (index .spec.template.spec.containers 0).args}}{{.}} {{end`)))
		// A container that names no command runs the image's entry point.
		program := get(object, `range (index .spec.template.spec.containers 0).command}}{{.}}{{else}}gputally{{end`)
		program = filepath.Join(filepath.Dir(binary), program)
		start(t, nil, "env", slices.Concat(environment, []string{program}, args)...)
	}
	run("statefulset/tally-gputally", "KUBECONFIG="+k.reader)
	agentRole := get("daemonset/tally-gputally-agent", `range (index .spec.template.spec.containers 0).env}}{{with .valueFrom}}{{with .secretKeyRef}}{{.key}}{{end}}{{end}}{{end`)
	if agentRole != "agent" {
		t.Errorf("the agents have the token of the role %q", agentRole)
	}
	run("daemonset/tally-gputally-agent", "GPUTALLY_SERVER="+url, "GPUTALLY_AGENT_NODE=n1", "GPUTALLY_AGENT_LISTEN=127.0.0.1:0", "GPUTALLY_TOKEN_FILE="+dir+"/tokens/"+agentRole)
	waitForAnswer(t, url+"/readyz", "ok")
	for want, command := range map[string][]string{"up to date": {"clusters"}, "4,000,000.00": {"budgets"}, "n1": {"query", "SELECT node FROM agent_status"}} {
		eventually(t, want, func() bool {
			args := append(slices.Clone(command), "--server", url, "--token-file", dir+"/tokens/viewer")
			said, _ := exec.CommandContext(t.Context(), binary, args...).Output() // it fails until there is something to tell
			return strings.Contains(string(said), want)
		})
	}
}
