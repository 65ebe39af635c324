// Package web is the dashboard: static files, embedded in the binary, that use
// only the public API.
package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"net/http"
	"path"
	"regexp"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

//go:embed static
var files embed.FS

const page = "static/index.html"

// The system's table of types may lack these, and browsers refuse a module of the wrong type.
var mediaTypes = map[string]string{".js": "text/javascript; charset=utf-8", ".mjs": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}

// Register adds the page at / and its files under /static/.
func Register(mux interface {
	HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request))
}) {
	policy := pagePolicy()
	mux.HandleFunc("GET /static/{file...}", gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, "static/"+r.PathValue("file"))
	})))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		serve(w, r, page)
	})
}

// serve lets a browser keep a file for as long as the binary has the same one.
func serve(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if mediaType, known := mediaTypes[path.Ext(name)]; known {
		w.Header().Set("Content-Type", mediaType)
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", `W/"`+digest(content)+`"`)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// pagePolicy allows one inline script, the import map, and no way to turn text into markup.
func pagePolicy() string {
	content, _ := files.ReadFile(page) // it is embedded
	importMap := regexp.MustCompile(`(?s)<script type="importmap">(.*?)</script>`).FindSubmatch(content)[1]
	// A checkout may have changed the line ends, and browsers change them back.
	importMap = bytes.ReplaceAll(importMap, []byte("\r\n"), []byte("\n"))
	return "default-src 'none'; script-src 'self' 'sha256-" + digest(importMap) + "'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}
