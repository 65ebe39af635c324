// Package access says who is asking, and what they may do.
//
// Authentication: a Keyring turns a secret into an Identity. The secret is a token from the
// configuration, a token that the server issued, a steps token derived from either, or a session
// that began with a sign-in at an OpenID Connect Provider. Guesses limits how fast secrets can be
// tried. A server with no tokens identifies local callers with PeerUser.
//
// Authorization: an Identity has Rights, which are a Role and its Limits. Each route has a Need,
// and Rights.Refusal compares the two. Rights.EventCheck and Rights.RowCheck then look at each
// record that a caller sends.
//
// TLS serves a certificate, and picks up its renewals.
package access
