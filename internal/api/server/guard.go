package server

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/store"
)

// guard decides who may reach the routes.
type guard struct {
	*Server
	loopback bool
	writes   []writeRoute
	next     *router
}

// caller is who sent a request.
type caller struct {
	access.Identity
	address string
	// stillMay tells a request that goes on for long whether it has the same rights.
	stillMay func() bool
}

type callerKey struct{}

// callerOf returns someone with no rights, unless the guard said more.
func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// asTheServer is for what the server does of its own accord, even in the course of a request.
func asTheServer(ctx context.Context) context.Context {
	itself := caller{Identity: access.Local(store.TheServer, access.ByMachine), stillMay: func() bool { return true }}
	return context.WithValue(ctx, callerKey{}, itself)
}

func scopeOf(ctx context.Context) fleet.Scope { return callerOf(ctx).Scope }

const contentPolicy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	_, pattern := g.next.mux.Handler(r)
	need := g.next.needs[pattern]
	switch {
	// A page elsewhere can point its own name at 127.0.0.1, and then be same-origin.
	case g.loopback && !isLoopbackName(hostName(r.Host)) && !g.isProxyName(r.Host):
		refuse(w, http.StatusForbidden, "this server answers to localhost only; list a proxy's name under hosts in the config")
	case !g.sameOrigin(r, need):
		refuse(w, http.StatusForbidden, "requests from other web sites are refused")
	case need == access.Nothing:
		g.next.ServeHTTP(w, r)
	default:
		g.admit(w, r, pattern, need)
	}
}

// admit takes "" for the pattern of a route that there is not.
func (g *guard) admit(w http.ResponseWriter, r *http.Request, pattern string, need access.Need) {
	fail, secrets := refuse, secretsOf(r)
	if i := slices.IndexFunc(g.writes, func(route writeRoute) bool { return route.path == r.URL.Path }); i >= 0 {
		fail = func(w http.ResponseWriter, status int, message string) { g.writes[i].fail(w, r, status, message) }
		secrets = append(secrets, shipperSecrets(r)...)
	}
	who, ok := g.identify(r, secrets)
	if g.guessesTooFast(r, secrets) {
		w.Header().Set("Retry-After", strconv.Itoa(int(access.GuessPeriod.Seconds())))
		fail(w, http.StatusTooManyRequests, "too many wrong tokens were tried from here; wait a minute")
		return
	}
	if !ok {
		w.Header().Set("WWW-Authenticate", `Bearer realm="gputally"`)
		if g.Provider != nil {
			w.Header().Set("Gputally-Sign-In", "oidc")
		}
		if g.keys.IsEmpty() {
			fail(w, http.StatusUnauthorized, OwnerOnly)
		} else {
			fail(w, http.StatusUnauthorized, "this needs a valid token, sent as Authorization: Bearer TOKEN")
		}
		return
	}
	w.Header().Set("Gputally-Access", accessOf(who.Rights))
	w.Header().Set("Gputally-Zone", g.Zone.String())
	if who.Proof == access.BySignIn {
		w.Header().Set("Gputally-User", url.PathEscape(who.Name))
	}
	asSent := r
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, caller{who, r.RemoteAddr, func() bool {
		now, ok := g.identify(asSent, secrets)
		return ok && now.Role == who.Role && now.Scope.All() == who.Scope.All() && slices.Equal(now.Scope.List(), who.Scope.List())
	}}))
	switch refusal := who.Refusal(need); {
	case pattern == "":
		g.next.ServeHTTP(w, r)
	case refusal != "":
		fail(w, http.StatusForbidden, refusal)
	case isAudited(pattern, need):
		g.audited(w, r, pattern, g.next)
	default:
		g.next.ServeHTTP(w, r)
	}
}

// OwnerOnly is the answer to other users of the machine while there is no token.
const OwnerOnly = "this server has no tokens, so only the user who started it may use it; that user can make you one with `gputally token create`"

func (g *guard) identify(r *http.Request, secrets []string) (access.Identity, bool) {
	if g.keys.IsEmpty() {
		return access.Local(ownerName(), access.ByLoopback), g.loopback && isFromOwner(r)
	}
	for _, secret := range secrets {
		if who, ok := g.keys.Identify(secret); ok {
			return who, true
		}
	}
	return access.Identity{}, false
}

// guessesTooFast counts the wrong secrets of a request, up to the first that is right. A right one
// that is too long to have been guessed always passes, so nobody can lock its holder out.
func (g *guard) guessesTooFast(r *http.Request, secrets []string) bool {
	if g.keys.IsEmpty() {
		return false
	}
	tooFast := false
	for _, secret := range secrets {
		_, isRight := g.keys.Identify(secret)
		switch {
		case isRight && g.keys.IsGuessable(secret):
			return tooFast || !g.guesses.Right(guesserOf(r), secret, time.Now())
		case isRight:
			return tooFast
		case secret != "" && !g.guesses.Wrong(guesserOf(r), secret, time.Now()):
			tooFast = true
		}
	}
	return tooFast
}

// accessOf tells a client what not to offer its user.
func accessOf(rights access.Rights) string {
	switch {
	case rights.Role.OnlySends():
		return "ingest"
	case rights.Role == access.Admin:
		return "write"
	case rights.Scope.All():
		return "read"
	}
	return "accounts"
}

func (g *guard) sameOrigin(r *http.Request, need access.Need) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		parsed, err := url.Parse(origin)
		return err == nil && parsed.Host != "" && (strings.EqualFold(parsed.Host, r.Host) || g.isProxyName(parsed.Host))
	}
	// A script or image tag sends no Origin. A link to the dashboard is welcome.
	site := r.Header.Get("Sec-Fetch-Site")
	return site != "cross-site" && site != "same-site" || need == access.Nothing
}

func (g *guard) isProxyName(host string) bool {
	return slices.ContainsFunc(g.Hosts, func(name string) bool {
		return strings.EqualFold(name, host) || strings.EqualFold(name, hostName(host))
	})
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
