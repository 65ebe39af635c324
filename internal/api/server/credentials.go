package server

import (
	"encoding/hex"
	"net/http"
	"strings"
)

func credentials(r *http.Request, scheme string) (string, bool) {
	given, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(secret), strings.EqualFold(given, scheme)
}

// secretsOf returns a request's token and its session, if it has them.
func secretsOf(r *http.Request) (secrets []string) {
	if secret, ok := credentials(r, "Bearer"); ok {
		secrets = append(secrets, secret)
	}
	// A browser can set no other header of a WebSocket, and a URL would be logged.
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if encoded, ok := strings.CutPrefix(strings.TrimSpace(protocol), "bearer."); ok && r.URL.Path == livePath {
			if secret, err := hex.DecodeString(encoded); err == nil {
				secrets = append(secrets, string(secret))
				break
			}
		}
	}
	if cookie, err := r.Cookie(sessionCookie); err == nil {
		secrets = append(secrets, cookie.Value)
	}
	return secrets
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
