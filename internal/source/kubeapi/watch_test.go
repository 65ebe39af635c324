package kubeapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"
)

// recorder is a Handler that describes each call.
type recorder chan string

func (recorder) Decode(object []byte) (any, string) {
	var decoded struct {
		Metadata struct{ Name, ResourceVersion string }
	}
	_ = json.Unmarshal(object, &decoded) // An empty name shows a failure.
	return decoded.Metadata.Name, decoded.Metadata.ResourceVersion
}

func (r recorder) Put(name any) { r <- fmt.Sprint("put ", name) }

func (r recorder) Delete(name any) { r <- fmt.Sprint("delete ", name) }

func (r recorder) Replace(names []any) { r <- fmt.Sprint("replace ", names) }

// expectCalls runs a watch against a server, until its handler has had some calls.
func expectCalls(t *testing.T, server http.HandlerFunc, want ...string) {
	t.Helper()
	api := httptest.NewServer(server)
	defer api.Close()
	base, err := url.Parse(api.URL)
	if err != nil {
		t.Fatal(err)
	}
	client := &Client{http: api.Client(), base: base}
	calls := make(recorder, 100)
	watch := client.NewWatch(Resource{Group: "example.org", Name: "things", Versions: []string{"v2", "v1"}}, calls)

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	running.Go(func() { watch.Run(ctx) })
	for _, call := range want {
		select {
		case got := <-calls:
			if got != call {
				t.Fatalf("got %q, want %q", got, call)
			}
		case <-ctx.Done():
			t.Fatalf("%q did not come: %+v", call, watch.Status())
		}
	}
}

func TestAWatchListsInPagesThenFollowsAndListsAgainWhenItExpires(t *testing.T) {
	expectCalls(t, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		var answer string
		switch {
		case r.URL.Path != "/apis/example.org/v1/things":
			w.WriteHeader(http.StatusNotFound)
		case query.Has("watch") && query.Get("resourceVersion") == "7":
			answer = `{"type": "ADDED", "object": {"metadata": {"name": "c", "resourceVersion": "8"}}}
				{"type": "DELETED", "object": {"metadata": {"name": "a", "resourceVersion": "9"}}}
				{"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}`
		case query.Has("resourceVersion"):
			t.Error("this request could get a stale answer:", r.URL)
		case query.Get("continue") == "":
			answer = `{"metadata": {"resourceVersion": "7", "continue": "x"}, "items": [{"metadata": {"name": "a"}}]}`
		default:
			answer = `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "b"}}]}`
		}
		_, _ = io.WriteString(w, answer)
	}, "replace [a b]", "put c", "delete a", "replace [a b]")
}

func TestAResourceThatIsNotInstalledIsEmpty(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusForbidden} {
		expectCalls(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/apis/example.org" {
				w.WriteHeader(http.StatusNotFound)
				return
			}
			w.WriteHeader(status)
		}, "replace []")
	}
}
