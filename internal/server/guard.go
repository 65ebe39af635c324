package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/fleet"
)

// Token lets its bearer in. Only one that sees all accounts can write.
type Token struct {
	Secret   string
	Scope    fleet.Scope
	ReadOnly bool
}

// access tells a client what not to offer its user.
func (t Token) access() string {
	if !t.Scope.All() {
		return "accounts"
	} else if t.ReadOnly {
		return "read"
	}
	return "write"
}

// guard decides who may reach the routes, and with what scope.
type guard struct {
	tokens   []Token
	hosts    []string
	loopback bool
	writes   []writeRoute
	next     http.Handler
}

type scopeKey struct{}

// scopeOf returns what a request may see: nothing, unless the guard said more.
func scopeOf(ctx context.Context) fleet.Scope {
	scope, _ := ctx.Value(scopeKey{}).(fleet.Scope)
	return scope
}

const contentPolicy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	// A page elsewhere can point its own name at 127.0.0.1, and then be same-origin.
	if g.loopback && !isLoopbackName(hostName(r.Host)) && !g.isProxyName(r.Host) {
		refuse(w, http.StatusForbidden, "this server answers to localhost only; list a proxy's name under hosts in the config")
		return
	}
	if !g.sameOrigin(r) {
		refuse(w, http.StatusForbidden, "requests from other web sites are refused")
		return
	}
	if isPublic(r) {
		g.next.ServeHTTP(w, r)
		return
	}
	fail, secrets := refuse, bearerSecrets(r)
	if i := slices.IndexFunc(g.writes, func(route writeRoute) bool { return route.path == r.URL.Path }); i >= 0 {
		fail = func(w http.ResponseWriter, status int, message string) { g.writes[i].fail(w, r, status, message) }
		secrets = append(secrets, shipperSecrets(r)...)
	}
	token, ok := g.authenticate(secrets)
	switch {
	case !ok:
		header.Set("WWW-Authenticate", `Bearer realm="gputally"`)
		fail(w, http.StatusUnauthorized, "this needs a valid token, sent as Authorization: Bearer TOKEN")
	case !isRead(r) && (token.ReadOnly || !token.Scope.All()):
		fail(w, http.StatusForbidden, "this token may only read")
	default:
		header.Set("Gputally-Access", token.access())
		g.next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), scopeKey{}, token.Scope)))
	}
}

func isRead(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodPost && r.URL.Path == sqlPath
}

var publicPaths = []string{"/", "/healthz", "/readyz", "/api/openapi.json", "/ping", "/health", "/v1/influxdb/ping", "/v1/influxdb/health"}

// isPublic lists what holds no data, so that a new route is private by default.
func isPublic(r *http.Request) bool {
	path := r.URL.Path
	return isRead(r) && (slices.Contains(publicPaths, path) || strings.HasPrefix(path, "/static/"))
}

func (g *guard) sameOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		parsed, err := url.Parse(origin)
		return err == nil && parsed.Host != "" && (strings.EqualFold(parsed.Host, r.Host) || g.isProxyName(parsed.Host))
	}
	// A script or image tag sends no Origin. A link to the dashboard is welcome.
	site := r.Header.Get("Sec-Fetch-Site")
	return site != "cross-site" && site != "same-site" || isPublic(r)
}

func (g *guard) isProxyName(host string) bool {
	return slices.ContainsFunc(g.hosts, func(name string) bool {
		return strings.EqualFold(name, host) || strings.EqualFold(name, hostName(host))
	})
}

func credentials(r *http.Request, scheme string) (string, bool) {
	given, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(secret), strings.EqualFold(given, scheme)
}

func bearerSecrets(r *http.Request) []string {
	if secret, ok := credentials(r, "Bearer"); ok {
		return []string{secret}
	}
	// A browser can set no other header of a WebSocket, and a URL would be logged.
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if encoded, ok := strings.CutPrefix(strings.TrimSpace(protocol), "bearer."); ok && r.URL.Path == livePath {
			if secret, err := hex.DecodeString(encoded); err == nil {
				return []string{string(secret)}
			}
		}
	}
	return nil
}

// shipperSecrets are the other places where those that write samples put a token:
// InfluxDB 2's scheme, with GreptimeDB's USER: before it or not, and a password.
func shipperSecrets(r *http.Request) []string {
	_, password, _ := r.BasicAuth()
	secrets := []string{password, r.URL.Query().Get("p")}
	if secret, ok := credentials(r, "Token"); ok {
		_, afterUser, _ := strings.Cut(secret, ":")
		secrets = append(secrets, secret, afterUser)
	}
	return secrets
}

func (g *guard) authenticate(secrets []string) (Token, bool) {
	if len(g.tokens) == 0 {
		return Token{Scope: fleet.AllAccounts()}, g.loopback
	}
	for _, secret := range secrets {
		// Digests are of one length, so the comparison does not show the secret's.
		offered := sha256.Sum256([]byte(secret))
		for _, token := range g.tokens {
			if known := sha256.Sum256([]byte(token.Secret)); subtle.ConstantTimeCompare(offered[:], known[:]) == 1 && secret != "" {
				return token, true
			}
		}
	}
	return Token{}, false
}

func hostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		return name
	}
	return strings.Trim(host, "[]")
}

func isLoopbackName(name string) bool {
	return strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

func refuse(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	writeJSON(w, status, huma.NewError(status, detail))
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", cmp.Or(w.Header().Get("Content-Type"), "application/json"))
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may be gone
}
