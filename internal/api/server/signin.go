package server

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/api/web"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
)

const (
	sessionCookie = "gputally-session"
	attemptCookie = "gputally-sign-in"
	attemptLife   = 10 * time.Minute
)

func (s *Server) addSignIn(mux *router) {
	for pattern, handler := range map[string]http.HandlerFunc{"GET /auth/login": s.beginSignIn, "GET " + access.CallbackPath: s.finishSignIn, "POST " + signOutPath: s.signOut} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if s.Provider == nil {
				refuse(w, http.StatusNotFound, "this server has no sign-in; see oidc in its configuration")
				return
			}
			handler(w, r)
		})
	}
}

// home is where people reach the dashboard, which may be below a proxy's path.
func (s *Server) home() *url.URL {
	home, _ := url.Parse(strings.TrimSuffix(s.Provider.Callback, access.CallbackPath) + "/") // the configuration has checked it
	return home
}

// setCookie deletes one whose life is negative.
func (s *Server) setCookie(w http.ResponseWriter, name, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, MaxAge: int(life.Seconds()), Path: s.home().Path, Secure: s.home().Scheme == "https", HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

// beginSignIn takes the query of the page to come back to.
func (s *Server) beginSignIn(w http.ResponseWriter, r *http.Request) {
	attempt, page := access.NewAttempt(), r.URL.Query().Encode()
	address, err := s.Provider.Address(r.Context(), attempt)
	if err != nil {
		s.failSignIn(w, http.StatusBadGateway, err)
		return
	} else if len(page) > 1000 { // a cookie is small
		page = ""
	}
	s.setCookie(w, attemptCookie, url.Values{"state": {attempt.State}, "nonce": {attempt.Nonce}, "verifier": {attempt.Verifier}, "page": {page}}.Encode(), attemptLife)
	http.Redirect(w, r, address, http.StatusSeeOther)
}

func (s *Server) finishSignIn(w http.ResponseWriter, r *http.Request) {
	var kept url.Values
	if cookie, err := r.Cookie(attemptCookie); err == nil {
		kept, _ = url.ParseQuery(cookie.Value) // what is left out of a bad one fails below
	}
	attempt, answer := access.Attempt{State: kept.Get("state"), Nonce: kept.Get("nonce"), Verifier: kept.Get("verifier")}, r.URL.Query()
	if attempt.State == "" || attempt.State != answer.Get("state") {
		s.failSignIn(w, http.StatusBadRequest, errors.New("it was not begun in this browser in the last ten minutes"))
		return
	}
	if s.setCookie(w, attemptCookie, "", -time.Second); answer.Has("error") {
		s.failSignIn(w, http.StatusForbidden, fmt.Errorf("the provider says %.60q", answer.Get("error")))
		return
	}
	person, err := s.Provider.Redeem(r.Context(), attempt, answer.Get("code"))
	if err != nil {
		s.failSignIn(w, http.StatusBadGateway, err)
		return
	}
	secret, err := s.keys.StartSession(r.Context(), person)
	if errors.Is(err, access.ErrNoGroup) {
		s.failSignIn(w, http.StatusForbidden, fmt.Errorf("%s, %w", person.Name, err))
		return
	} else if err != nil {
		s.failSignIn(w, http.StatusServiceUnavailable, err)
		return
	}
	if who, _ := s.keys.Identify(secret); who.Role == access.Admin {
		s.audit.Begin(r.Context(), who, r.RemoteAddr, "sign in", "")(audit.Outcome{OK: true})
	}
	s.setCookie(w, sessionCookie, secret, access.SessionLife)
	page := s.home()
	page.RawQuery = kept.Get("page")
	http.Redirect(w, r, page.String(), http.StatusSeeOther)
}

// failSignIn answers a person, and not a script.
func (s *Server) failSignIn(w http.ResponseWriter, status int, err error) {
	s.Log.Warn("a sign-in failed", "error", err)
	if status >= http.StatusInternalServerError { // anyone can get this far
		err = errors.New("the server's log says why")
	}
	web.WriteSignInFailure(w, status, s.home().Path, err.Error())
}

const signOutPath = "/auth/logout"

func (s *Server) signOut(w http.ResponseWriter, r *http.Request) {
	if cookie, err := r.Cookie(sessionCookie); err == nil {
		if err := s.keys.EndSession(r.Context(), cookie.Value); err != nil {
			refuse(w, http.StatusServiceUnavailable, "the session could not be ended; try again")
			return
		}
	}
	s.setCookie(w, sessionCookie, "", -time.Second)
	w.WriteHeader(http.StatusNoContent)
}
