package lifecycle_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/lifecycle"
)

// get returns an answer without its layout, or why there is none.
func get(t *testing.T, url string) string {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return regexp.MustCompile(`\n *|(":) `).ReplaceAllString(string(text), "$1")
}

func TestReportsBecomeABill(t *testing.T) {
	server := apptest.Start(t)
	target, _ := url.Parse(server)
	var tries atomic.Int32
	busyAtFirst := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}
	}))
	defer busyAtFirst.Close()
	client := lifecycle.Client{Server: busyAtFirst.URL, Cluster: "own"}
	for range 2 {
		if err := client.Send(t.Context(),
			lifecycle.Report{Job: "j", Point: lifecycle.T8, Time: at(3660), State: "Succeeded"},
			lifecycle.Report{Job: "j", Point: lifecycle.T6, Time: at(60), GPUs: 2.5, Model: "a100", Nodes: []string{"n1", "n2"}},
			lifecycle.Report{Job: "j", Point: lifecycle.T1, Time: at(0), Account: "vision", Queue: "research"},
			lifecycle.Report{Job: "j", Point: lifecycle.T7, Time: at(55)}, // by a clock that is behind
		); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string]string{
		"statement?rate=2&where=account=vision": `"jobs":1,"attempts":1,"gpu_seconds":"9000","cost":"5.00"`,
		"jobs/j":                                `"5-Pending":null,"6-Creating":"0","7-Running":"3600"`,
		"queues":                                `"attempts":1,"median_seconds":"60"`,
	} {
		if got := get(t, server+"/api/v1/"+path); !strings.Contains(got, want) {
			t.Errorf("%s: %s", path, got)
		}
	}
}

func TestWhatCannotSucceedIsNotTriedAgain(t *testing.T) {
	var tries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tries.Add(1)
		http.Error(w, r.Header.Get("Authorization")+" is unknown", http.StatusUnauthorized)
	}))
	defer server.Close()
	client := lifecycle.Client{Server: server.URL, Token: "old"}
	for want, report := range map[string]lifecycle.Report{
		"T1 to T8":              {Job: "j", Time: noon},
		"time":                  {Job: "j", Point: lifecycle.T1},
		"count":                 {Job: "j", Point: lifecycle.T6, Time: noon, GPUs: -1},
		"Bearer old is unknown": {Job: "j", Point: lifecycle.T1, Time: noon},
	} {
		if err := client.Send(t.Context(), report); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %s", err, want)
		}
	}
	if tries.Load() != 1 {
		t.Error(tries.Load(), "requests")
	}
}
