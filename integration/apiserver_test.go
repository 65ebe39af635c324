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

// kubernetes is a real API server with its etcd. There is no kubelet and no controller, so tests set the status of
// objects themselves.
//
// Several methods take "members": JSON object members without the braces, such as `"nodeName": "n1"`. An empty
// string adds nothing.
type kubernetes struct {
	t          testing.TB
	dir        string
	url        string
	etcd       string // This is etcd's client URL.
	serverArgs []string
	server     *exec.Cmd
	http       *http.Client
	admin      string // This kubeconfig may do everything.
	reader     string // This kubeconfig has only the role in deploy/rbac.yaml.
}

// startKubernetes takes further flags of kube-apiserver.
func startKubernetes(t testing.TB, flags ...string) *kubernetes {
	t.Helper()
	dir := t.TempDir()
	port := freePort(t)
	etcdPeers := "http://" + freeAddress(t)
	k := &kubernetes{
		t:    t,
		dir:  dir,
		url:  "https://127.0.0.1:" + port,
		etcd: "http://" + freeAddress(t),
	}
	start(t, nil, "etcd",
		"--data-dir", filepath.Join(dir, "etcd"),
		"--unsafe-no-fsync",
		"--listen-client-urls", k.etcd,
		"--advertise-client-urls", k.etcd,
		"--listen-peer-urls", etcdPeers,
		"--initial-advertise-peer-urls", etcdPeers,
		"--initial-cluster", "default="+etcdPeers)

	key := writeFile(t, dir, "key.pem", output(t, "", "openssl", "genrsa", "2048"))
	tokens := writeFile(t, dir, "tokens.csv",
		"admin,admin,1,system:masters\nreader,system:serviceaccount:gputally:gputally,2\n")
	k.serverArgs = append([]string{
		"--etcd-servers", k.etcd,
		"--bind-address", "127.0.0.1",
		"--advertise-address", "127.0.0.1",
		"--secure-port", port,
		"--cert-dir", dir,
		"--token-auth-file", tokens,
		"--authorization-mode", "RBAC",
		"--endpoint-reconciler-type", "none",
		"--service-account-key-file", key,
		"--service-account-signing-key-file", key,
		"--service-account-issuer", "https://127.0.0.1",
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition",
	}, flags...)
	k.admin = k.kubeconfig("admin", k.url)
	k.reader = k.kubeconfig("reader", k.url)
	k.startServer()

	client, err := rest.HTTPClientFor(&rest.Config{
		BearerToken:     "admin",
		TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "apiserver.crt")},
	})
	check(t, err)
	k.http = client
	k.kubectl("", "apply", "-f", "../deploy/rbac.yaml")
	return k
}

// kubeconfig writes a file with which a user reaches the API server at a URL, and returns the file's path.
func (k *kubernetes) kubeconfig(user, url string) string {
	const format = `{"apiVersion": "v1", "kind": "Config", "current-context": "t",
		"clusters": [{"name": "t", "cluster": {"server": %q, "certificate-authority": "apiserver.crt"}}],
		"users": [{"name": "t", "user": {"token": %q}}],
		"contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}]}`
	port := url[strings.LastIndexByte(url, ':')+1:]
	return writeFile(k.t, k.dir, user+"-"+port, fmt.Sprintf(format, url, user))
}

func (k *kubernetes) kubectlFlags() []string {
	return []string{"--kubeconfig", k.admin, "--cache-dir", filepath.Join(k.dir, "cache")}
}

func (k *kubernetes) startServer() {
	k.server = start(k.t, nil, "kube-apiserver", k.serverArgs...)
	succeeds := func(args ...string) bool {
		return exec.CommandContext(k.t.Context(), "kubectl", slices.Concat(k.kubectlFlags(), args)...).Run() == nil
	}
	eventually(k.t, "the API server", func() bool {
		return succeeds("get", "--raw", "/readyz") && succeeds("get", "namespace", "default")
	})
}

// startScheduler starts a real kube-scheduler.
func (k *kubernetes) startScheduler() *exec.Cmd {
	return start(k.t, nil, "kube-scheduler", "--kubeconfig", k.admin, "--secure-port", "0", "--leader-elect=false")
}

func (k *kubernetes) kubectl(stdin string, args ...string) string {
	k.t.Helper()
	return output(k.t, stdin, "kubectl", append(args, k.kubectlFlags()...)...)
}

// objectMeta is the metadata of a Kubernetes object.
type objectMeta struct {
	UID               string
	Name              string
	CreationTimestamp time.Time
	DeletionTimestamp time.Time
}

// asOwner returns the metadata member that makes this object the controller of another.
func (m objectMeta) asOwner(apiVersion, kind string) string {
	const format = `"ownerReferences": [{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q, "controller": true}]`
	return fmt.Sprintf(format, apiVersion, kind, m.Name, m.UID)
}

// call sends a request to the API server, which is quicker than kubectl, and returns the metadata in the answer.
// The body is a format for the args.
func (k *kubernetes) call(method, path, body string, args ...any) objectMeta {
	k.t.Helper()
	content := fmt.Sprintf(body, args...)
	var status int
	var text []byte
	// The API server may not serve a kind at once after its definition.
	eventually(k.t, path+" to be served", func() bool {
		status, text = k.send(method, path, content)
		return method != http.MethodPost || status != http.StatusNotFound
	})
	var answer struct{ Metadata objectMeta }
	err := json.Unmarshal(text, &answer)
	if status >= http.StatusMultipleChoices || err != nil {
		k.t.Fatalf("%s %s: %s", method, path, text)
	}
	return answer.Metadata
}

func (k *kubernetes) send(method, path, body string) (status int, answer []byte) {
	k.t.Helper()
	request, err := http.NewRequestWithContext(k.t.Context(), method, k.url+path, strings.NewReader(body))
	check(k.t, err)
	contentType := "application/json"
	if method == http.MethodPatch {
		contentType = "application/merge-patch+json"
	}
	request.Header.Set("Content-Type", contentType)
	response, err := k.http.Do(request)
	check(k.t, err)
	answer, err = io.ReadAll(response.Body)
	check(k.t, err)
	check(k.t, response.Body.Close())
	return response.StatusCode, answer
}

// pods is the path of the pods in the default namespace.
const pods = "/api/v1/namespaces/default/pods"

// onN1 is the member of a pod's spec that binds it to the node n1.
const onN1 = `"nodeName": "n1"`

// node creates a ready node. It takes the members of its labels, and further members of its resources.
func (k *kubernetes) node(name, labels, resources string) {
	k.t.Helper()
	k.call("POST", "/api/v1/nodes", `{"metadata": {"name": %q, "labels": {%s}}, "status": {
		"conditions": [{"type": "Ready", "status": "True"}],
		"capacity": {"cpu": "64", "memory": "100Gi", "pods": "100" %[3]s},
		"allocatable": {"cpu": "64", "memory": "100Gi", "pods": "100" %[3]s}}}`,
		name, labels, withLeadingComma(resources))
}

// withLeadingComma prepares JSON members to follow other members.
func withLeadingComma(members string) string {
	if members == "" {
		return ""
	}
	return ", " + members
}

// gpus returns the member of a resource list that stands for some NVIDIA GPUs.
func gpus(count int) string { return fmt.Sprintf(`"nvidia.com/gpu": "%d"`, count) }

// pod creates a pod. It takes the members of its container's limits, and further members of its metadata and spec.
func (k *kubernetes) pod(name, limits, metadata, spec string) objectMeta {
	k.t.Helper()
	return k.call("POST", pods, `{"metadata": {"name": %q %s}, "spec": {"restartPolicy": "Never",
		"containers": [{"name": "main", "image": "train", "resources": {"limits": {%s}}}] %s}}`,
		name, withLeadingComma(metadata), limits, withLeadingComma(spec))
}

// setPod sets a pod's phase, the time when it was bound, and the members of its container's state.
func (k *kubernetes) setPod(name, phase string, bound time.Time, state string) {
	k.t.Helper()
	k.call("PATCH", pods+"/"+name+"/status", `{"status": {"phase": %q,
		"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": %q}],
		"containerStatuses": [{"name": "main", "state": {%s}}]}}`,
		phase, stamp(bound), state)
}

// run marks a pod as running since it was bound.
func (k *kubernetes) run(name string, bound time.Time) {
	k.t.Helper()
	k.setPod(name, "Running", bound, fmt.Sprintf(`"running": {"startedAt": %q}`, stamp(bound)))
}

// finish marks a pod as having succeeded.
func (k *kubernetes) finish(name string, bound, started, ended time.Time) {
	k.t.Helper()
	const state = `"terminated": {"exitCode": 0, "startedAt": %q, "finishedAt": %q}`
	k.setPod(name, "Succeeded", bound, fmt.Sprintf(state, stamp(started), stamp(ended)))
}

// remove deletes a pod at once.
func (k *kubernetes) remove(name string) objectMeta {
	k.t.Helper()
	return k.call("DELETE", pods+"/"+name, `{"gracePeriodSeconds": 0}`)
}

// define adds a custom resource definition that accepts any fields.
func (k *kubernetes) define(group, version, kind, scope string) {
	k.t.Helper()
	plural := strings.ToLower(kind) + "s"
	name := plural + "." + group
	k.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{
		"metadata": {"name": %q, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
		"spec": {"group": %q, "scope": %q, "names": {"plural": %q, "kind": %q},
			"versions": [{"name": %q, "served": true, "storage": true,
				"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`,
		name, group, scope, plural, kind, version)
	k.kubectl("", "wait", "--for", "condition=established", "crd/"+name)
}

// create makes an object of any kind under /apis. It takes further members of its metadata and of the object itself.
func (k *kubernetes) create(apiVersion, kind, name, metadata, members string) objectMeta {
	k.t.Helper()
	return k.call("POST", collectionPath(apiVersion, kind),
		`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q %s} %s}`,
		apiVersion, kind, name, withLeadingComma(metadata), withLeadingComma(members))
}

// collectionPath returns the path of a kind's objects. For a namespaced kind, that is in the default namespace.
func collectionPath(apiVersion, kind string) string {
	plural := strings.ToLower(kind) + "s"
	switch kind {
	case "Queue", "ClusterQueue", "ResourceSlice":
		return "/apis/" + apiVersion + "/" + plural
	default:
		return "/apis/" + apiVersion + "/namespaces/default/" + plural
	}
}
