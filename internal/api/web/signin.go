package web

import (
	"html/template"
	"net/http"
)

var signInFailure = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>The sign-in failed · gputally</title>
<link rel="icon" href="{{.Home}}static/icon.svg">
<link rel="stylesheet" href="{{.Home}}static/shell.css">
<main class="gate">
  <h1>The sign-in failed</h1>
  <p role="alert">The cause: {{.Cause}}.</p>
  <a class="button primary" href="{{.Home}}">Back to the sign-in</a>
</main>
</html>
`))

// WriteSignInFailure answers with a page that leads back to the dashboard, whose path is home.
func WriteSignInFailure(w http.ResponseWriter, status int, home, cause string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = signInFailure.Execute(w, struct{ Home, Cause string }{home, cause}) // the client may be gone
}
