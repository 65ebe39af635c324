// Package web serves the dashboard, which is made of static files that are embedded in the binary and use only the
// public API.
//
// The scripts are ES modules that are sent as they are written, with no build step. static/app.js starts the
// dashboard, static/pages has the pages and their tabs, static/parts has the components that they are built of, and
// static/lib has the API client, the routing and the formatting.
package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

//go:embed static
var files embed.FS

const indexFile = "static/index.html"

// mediaTypes lists the types that the system's own table may lack. Browsers refuse a module of the wrong type.
var mediaTypes = map[string]string{
	".js":  "text/javascript; charset=utf-8",
	".mjs": "text/javascript; charset=utf-8",
	".css": "text/css; charset=utf-8",
}

// Mux is the part of [http.ServeMux] that [Register] needs.
type Mux interface {
	HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request))
}

// Register adds the page at / and its files under /static/.
func Register(mux Mux) {
	static := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, "static/"+r.PathValue("file"))
	})
	mux.HandleFunc("GET /static/{file...}", gzhttp.GzipHandler(static))

	policy := contentSecurityPolicy()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		serveFile(w, r, indexFile)
	})
}

// serveFile sends an embedded file with an ETag, so that a browser keeps its copy until the binary has another.
func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	content, err := files.ReadFile(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if mediaType, ok := mediaTypes[path.Ext(name)]; ok {
		w.Header().Set("Content-Type", mediaType)
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", `W/"`+digest(content)+`"`)
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// contentSecurityPolicy allows one inline script, the import map, and forbids every way to turn text into markup.
func contentSecurityPolicy() string {
	return strings.Join([]string{
		"default-src 'none'",
		"script-src 'self' 'sha256-" + digest(importMap()) + "'",
		"style-src 'self'",
		"img-src 'self'",
		"connect-src 'self'",
		"base-uri 'none'",
		"form-action 'self'",
		"frame-ancestors 'none'",
		"require-trusted-types-for 'script'",
		"trusted-types 'none'",
	}, "; ")
}

// importMap returns the text of the page's import map, as a browser hashes it.
func importMap() []byte {
	page, _ := files.ReadFile(indexFile) // Reading an embedded file cannot fail.
	script := regexp.MustCompile(`(?s)<script type="importmap">(.*?)</script>`).FindSubmatch(page)[1]
	// A checkout on Windows may have CRLF line ends, which browsers turn into LF.
	return bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}
