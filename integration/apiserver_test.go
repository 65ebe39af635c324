//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// kubernetes is a real API server with its etcd. There is no kubelet and no controller,
// so tests set the status of objects themselves.
type kubernetes struct {
	t             testing.TB
	dir, url      string
	etcd          string
	args          []string
	server        *exec.Cmd
	http          *http.Client
	admin, reader string // kubeconfigs; the reader has only the shipped role
}

func startKubernetes(t testing.TB, flags ...string) *kubernetes {
	t.Helper()
	dir, port, peers := t.TempDir(), freePort(t), "http://127.0.0.1:"+freePort(t)
	k := &kubernetes{t: t, dir: dir, url: "https://127.0.0.1:" + port, etcd: "http://127.0.0.1:" + freePort(t)}
	start(t, nil, "etcd", "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--listen-client-urls", k.etcd,
		"--advertise-client-urls", k.etcd, "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	key := writeFile(t, dir, "key.pem", output(t, "", "openssl", "genrsa", "2048"))
	tokens := writeFile(t, dir, "tokens.csv", "admin,admin,1,system:masters\nreader,system:serviceaccount:gputally:gputally,2\n")
	k.args = append([]string{
		"--etcd-servers", k.etcd, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
		"--cert-dir", dir, "--token-auth-file", tokens, "--authorization-mode", "RBAC", "--endpoint-reconciler-type", "none",
		"--service-account-key-file", key, "--service-account-signing-key-file", key, "--service-account-issuer", "https://127.0.0.1",
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition",
	}, flags...)
	k.admin, k.reader = k.kubeconfig("admin", k.url), k.kubeconfig("reader", k.url)
	k.startServer()
	var err error
	k.http, err = rest.HTTPClientFor(&rest.Config{BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "apiserver.crt")}})
	check(t, err)
	k.kubectl("", "apply", "-f", "../deploy/rbac.yaml")
	return k
}

func (k *kubernetes) kubeconfig(user, url string) string {
	return writeFile(k.t, k.dir, fmt.Sprint(user, len(url), url[len(url)-5:]), fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "t",
		"clusters": [{"name": "t", "cluster": {"server": %q, "certificate-authority": "apiserver.crt"}}],
		"users": [{"name": "t", "user": {"token": %q}}], "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}]}`, url, user))
}

func (k *kubernetes) flags() []string {
	return []string{"--kubeconfig", k.admin, "--cache-dir", filepath.Join(k.dir, "cache")}
}

func (k *kubernetes) startServer() {
	k.server = start(k.t, nil, "kube-apiserver", k.args...)
	eventually(k.t, "the API server", func() bool {
		ask := func(args ...string) bool {
			return exec.CommandContext(k.t.Context(), "kubectl", slices.Concat(k.flags(), args)...).Run() == nil
		}
		return ask("get", "--raw", "/readyz") && ask("get", "namespace", "default")
	})
}

func (k *kubernetes) kubectl(stdin string, args ...string) string {
	k.t.Helper()
	return output(k.t, stdin, "kubectl", append(args, k.flags()...)...)
}

// made is the metadata of an object.
type made struct {
	UID, Name                            string
	CreationTimestamp, DeletionTimestamp time.Time
}

func (m made) as(apiVersion, kind string) string {
	return fmt.Sprintf(`"ownerReferences": [{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q, "controller": true}]`, apiVersion, kind, m.Name, m.UID)
}

// call is quicker than kubectl. A kind that was just defined may not be served at once.
func (k *kubernetes) call(method, path, body string, args ...any) made {
	k.t.Helper()
	for try := 0; ; try++ {
		request, err := http.NewRequestWithContext(k.t.Context(), method, k.url+path, strings.NewReader(fmt.Sprintf(body, args...)))
		check(k.t, err)
		request.Header.Set("Content-Type", map[bool]string{true: "application/merge-patch+json", false: "application/json"}[method == http.MethodPatch])
		response, err := k.http.Do(request)
		check(k.t, err)
		text, err := io.ReadAll(response.Body)
		check(k.t, err)
		check(k.t, response.Body.Close())
		var answer struct{ Metadata made }
		if response.StatusCode == http.StatusNotFound && method == http.MethodPost && try < 100 {
			time.Sleep(200 * time.Millisecond)
			continue
		} else if response.StatusCode >= 300 || json.Unmarshal(text, &answer) != nil {
			k.t.Fatalf("%s %s: %s", method, path, text)
		}
		return answer.Metadata
	}
}

const pods = "/api/v1/namespaces/default/pods"

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (k *kubernetes) node(name, labels, resources string) {
	k.t.Helper()
	k.call("POST", "/api/v1/nodes", `{"metadata": {"name": %q, "labels": {%s}}, "status": {"conditions": [{"type": "Ready", "status": "True"}],
		"capacity": {"cpu": "64", "memory": "100Gi", "pods": "100" %[3]s}, "allocatable": {"cpu": "64", "memory": "100Gi", "pods": "100" %[3]s}}}`, name, labels, after(resources))
}

// after makes JSON members fit behind others.
func after(members string) string {
	if members == "" {
		return ""
	}
	return ", " + members
}

func gpus(count int) string { return fmt.Sprintf(`"nvidia.com/gpu": "%d"`, count) }

// pod takes further members of its metadata and spec.
func (k *kubernetes) pod(name, limits, metadata, spec string) made {
	k.t.Helper()
	return k.call("POST", pods, `{"metadata": {"name": %q %s}, "spec": {"restartPolicy": "Never",
		"containers": [{"name": "main", "image": "train", "resources": {"limits": {%s}}}] %s}}`, name, after(metadata), limits, after(spec))
}

// setPod gives a pod a phase, the time when it was bound, and its container's state.
func (k *kubernetes) setPod(name, phase string, bound time.Time, state string, args ...any) {
	k.t.Helper()
	k.call("PATCH", pods+"/"+name+"/status", `{"status": {"phase": %q, "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": %q}],
		"containerStatuses": [{"name": "main", "state": {%s}}]}}`, phase, stamp(bound), fmt.Sprintf(state, args...))
}

func (k *kubernetes) run(name string, bound time.Time) {
	k.t.Helper()
	k.setPod(name, "Running", bound, `"running": {"startedAt": %q}`, stamp(bound))
}

func (k *kubernetes) finish(name string, bound, ran, ended time.Time) {
	k.t.Helper()
	k.setPod(name, "Succeeded", bound, `"terminated": {"exitCode": 0, "startedAt": %q, "finishedAt": %q}`, stamp(ran), stamp(ended))
}

func (k *kubernetes) remove(name string) made {
	k.t.Helper()
	return k.call("DELETE", pods+"/"+name, `{"gracePeriodSeconds": 0}`)
}

// define adds a custom resource that takes any fields.
func (k *kubernetes) define(group, version, kind, scope string) {
	k.t.Helper()
	plural := strings.ToLower(kind) + "s"
	k.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "%s.%s", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
		"spec": {"group": %[2]q, "scope": %q, "names": {"plural": %[1]q, "kind": %[4]q}, "versions": [{"name": %q, "served": true, "storage": true,
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, plural, group, scope, kind, version)
	k.kubectl("", "wait", "--for", "condition=established", "crd/"+plural+"."+group)
}

// custom makes an object of a resource that define added. Those that end in "Queue" have no
// namespace, but for the LocalQueue.
func (k *kubernetes) custom(apiVersion, kind, name, metadata, rest string) made {
	k.t.Helper()
	return k.call("POST", customPath(apiVersion, kind), `{"apiVersion": %q, "kind": %q, "metadata": {"name": %q %s} %s}`, apiVersion, kind, name, after(metadata), after(rest))
}

func customPath(apiVersion, kind string) string {
	if kind == "Queue" || kind == "ClusterQueue" || kind == "ResourceSlice" {
		return "/apis/" + apiVersion + "/" + strings.ToLower(kind) + "s"
	}
	return "/apis/" + apiVersion + "/namespaces/default/" + strings.ToLower(kind) + "s"
}
