package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
)

func get(t *testing.T, target string, headers ...string) *httptest.ResponseRecorder {
	mux, request, answer := http.NewServeMux(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	Register(mux)
	mux.ServeHTTP(answer, request)
	return answer
}

func TestScriptsAreUnder150KiBAsSent(t *testing.T) {
	sent := 0
	err := fs.WalkDir(files, "static", func(name string, _ fs.DirEntry, err error) error {
		if ending := path.Ext(name); ending == ".js" || ending == ".mjs" {
			answer := get(t, "/"+name, "Accept-Encoding", "gzip")
			if sent += answer.Body.Len(); answer.Header().Get("Content-Type") != mediaTypes[ending] {
				t.Errorf("%s: %d %v", name, answer.Code, answer.Header())
			}
		}
		return err
	})
	if t.Logf("%.1f KiB", float64(sent)/1024); err != nil || sent == 0 || sent >= 150<<10 {
		t.Error(sent, err)
	}
}

func TestAFileIsSentAgainOnlyIfItChanged(t *testing.T) {
	tag := get(t, "/static/app.js").Header().Get("ETag")
	for target, want := range map[string]int{"/static/app.js": 304, "/static/shell.css": 200, "/static/lib": 404} {
		if got := get(t, target, "If-None-Match", tag).Code; got != want {
			t.Errorf("%s: %d", target, got)
		}
	}
}
