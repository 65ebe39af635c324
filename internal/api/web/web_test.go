package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"testing"
)

func get(t *testing.T, target string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	mux := http.NewServeMux()
	Register(mux)
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, request)
	return answer
}

// The size includes the libraries and every static import of app.js, but not the pages that are fetched on demand.
func TestTheScriptsOfTheFirstPageAreUnder150KiBAsSent(t *testing.T) {
	scripts, err := fs.Glob(files, "static/third_party/*/*js")
	if err != nil || len(scripts) == 0 {
		t.Fatal(scripts, err)
	}
	scripts = append(scripts, "static/app.js")
	ownImport := regexp.MustCompile(`from "(\.[^"]+)"`)
	sent := 0
	for i := 0; i < len(scripts); i++ {
		name := scripts[i]
		answer := get(t, "/"+name, "Accept-Encoding", "gzip")
		sent += answer.Body.Len()
		if answer.Header().Get("Content-Type") != mediaTypes[path.Ext(name)] {
			t.Errorf("%s: %d %v", name, answer.Code, answer.Header())
		}
		for _, match := range ownImport.FindAllStringSubmatch(get(t, "/"+name).Body.String(), -1) {
			if imported := path.Join(path.Dir(name), match[1]); !slices.Contains(scripts, imported) {
				scripts = append(scripts, imported)
			}
		}
	}
	t.Logf("%.1f KiB in %d scripts", float64(sent)/1024, len(scripts))
	if sent >= 150<<10 || !slices.Contains(scripts, "static/parts/chart.js") {
		t.Error(sent, scripts)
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
