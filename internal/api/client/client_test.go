package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/api/client"
)

func connect(t *testing.T, handler http.HandlerFunc) *client.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := client.New(server.URL+"/behind/a/proxy", "secret")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestARequestKeepsThePrefixAndLeavesOutEmptyParameters(t *testing.T) {
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s, %s, %s", r.Method, r.URL, r.Header.Get("Authorization"), body)
	})

	var echo bytes.Buffer
	query := url.Values{"month": {"2026-11"}, "account": {""}}
	err := c.Post(t.Context(), "/api/v1/periods", query, map[string]bool{"force": true}, &echo)

	const want = `POST /behind/a/proxy/api/v1/periods?month=2026-11, Bearer secret, {"force":true}`
	if err != nil || echo.String() != want {
		t.Errorf("got %q and %v, want %q", echo.String(), err, want)
	}
	if len(query) != 2 {
		t.Errorf("the caller's query was changed to %v", query)
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		status      int
		body        string
		message     string
		isTemporary bool
		isRejected  bool
	}{
		{status: 404, body: `{"detail": "no such job"}`, message: "no such job", isRejected: true},
		{status: 400, body: `{"message": "line 2: no fields"}`, message: "line 2: no fields", isRejected: true},
		{
			status:     422,
			body:       `{"detail": "bad events", "errors": [{"location": "body[1]", "message": "no id"}]}`,
			message:    "bad events; body[1]: no id",
			isRejected: true,
		},
		{status: 429, message: "the server answered 429 Too Many Requests", isTemporary: true},
		{status: 500, body: `{"detail": "reading the books"}`, message: "reading the books"},
		{status: 502, body: "<html>", message: "the server answered 502 Bad Gateway", isTemporary: true},
	} {
		c := connect(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		})
		err := c.Get(t.Context(), "/", nil, nil)
		if client.StatusOf(err) != test.status || err.Error() != test.message {
			t.Errorf("status %d: got %v, want %q", test.status, err, test.message)
		}
		if client.IsTemporary(err) != test.isTemporary || client.IsRejected(err) != test.isRejected {
			t.Errorf("status %d: temporary is %t, rejected is %t",
				test.status, client.IsTemporary(err), client.IsRejected(err))
		}
	}
}

func TestNoAnswerIsTemporaryAndHidesThePassword(t *testing.T) {
	c := connect(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	c.Base.User = url.UserPassword("ann", "hunter2")

	err := c.Get(t.Context(), "/", nil, nil)

	if !errors.As(err, new(*client.NoAnswer)) || !client.IsTemporary(err) {
		t.Fatalf("got %v, want no answer", err)
	}
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error has the password: %v", err)
	}
}

func TestAnotherProgramsPageIsAnError(t *testing.T) {
	c := connect(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") })
	var answer struct{}
	if err := c.Get(t.Context(), "/", nil, &answer); err == nil || !strings.Contains(err.Error(), "not gputally's") {
		t.Errorf("got %v", err)
	}
}
