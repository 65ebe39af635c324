package server

import (
	"encoding/hex"
	"net/http"
	"strings"
)

// authorization returns the value of the Authorization header, if it has a given scheme.
func authorization(r *http.Request, scheme string) (string, bool) {
	given, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(secret), strings.EqualFold(given, scheme)
}

// secretsOf returns a request's token and its session, if it has them.
func secretsOf(r *http.Request) []string {
	var secrets []string
	if token, ok := authorization(r, "Bearer"); ok {
		secrets = append(secrets, token)
	}
	if token, ok := webSocketToken(r); ok {
		secrets = append(secrets, token)
	}
	if cookie, err := r.Cookie(sessionCookie); err == nil {
		secrets = append(secrets, cookie.Value)
	}
	return secrets
}

// webSocketToken reads a token that is sent as the subprotocol "bearer.HEX". A browser can set no other
// header of a WebSocket, and a token in the URL would be logged.
func webSocketToken(r *http.Request) (string, bool) {
	if r.URL.Path != webSocketPath {
		return "", false
	}
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		encoded, isToken := strings.CutPrefix(strings.TrimSpace(protocol), "bearer.")
		if token, err := hex.DecodeString(encoded); isToken && err == nil {
			return string(token), true
		}
	}
	return "", false
}

// shipperSecrets returns what is in the other places where programs that write samples put a token: a
// password, InfluxDB 1's parameter p, and InfluxDB 2's scheme Token, which GreptimeDB writes as USER:TOKEN.
func shipperSecrets(r *http.Request) []string {
	_, password, _ := r.BasicAuth()
	secrets := []string{password, r.URL.Query().Get("p")}
	if token, ok := authorization(r, "Token"); ok {
		_, afterUser, _ := strings.Cut(token, ":")
		secrets = append(secrets, token, afterUser)
	}
	return secrets
}
