// Package web is the dashboard: static files, embedded in the binary, that use
// only the public API.
package web

import (
	"embed"
	"net/http"
)

//go:embed static
var files embed.FS

// Register adds the page at / and its files under /static/.
func Register(mux *http.ServeMux) {
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "static/index.html")
	})
}
