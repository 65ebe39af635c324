package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

// CallbackPath ends a server's Callback.
const CallbackPath = "/auth/callback"

// ProviderSettings name an OpenID Connect provider, and this server as its client.
type ProviderSettings struct {
	Issuer, ClientID, ClientSecret string
	// Callback is where the provider sends people back to.
	Callback    string
	Scopes      []string
	GroupsClaim string
}

// Provider signs people in by the authorization code flow, with PKCE. It is not asked
// anything until someone signs in, so a server starts while it is down.
type Provider struct {
	ProviderSettings
	discovered atomic.Pointer[oidc.Provider]
}

// Person is someone whom the provider vouches for.
type Person struct {
	Name   string
	Groups []string
}

// Attempt ties the two halves of a sign-in together. The browser keeps it.
type Attempt struct{ State, Nonce, Verifier string }

// NewAttempt draws one.
func NewAttempt() Attempt { return Attempt{rand.Text(), rand.Text(), oauth2.GenerateVerifier()} }

var providerClient = &http.Client{Timeout: 15 * time.Second}

func (p *Provider) discover(ctx context.Context) (*oidc.Provider, *oauth2.Config, error) {
	found := p.discovered.Load()
	if found == nil {
		var err error
		if found, err = oidc.NewProvider(oidc.ClientContext(ctx, providerClient), p.Issuer); err != nil {
			return nil, nil, fmt.Errorf("asking the provider how to sign in: %w", err)
		}
		p.discovered.Store(found)
	}
	scopes := slices.Concat([]string{oidc.ScopeOpenID, "email", "profile"}, p.Scopes)
	slices.Sort(scopes)
	return found, &oauth2.Config{ClientID: p.ClientID, ClientSecret: p.ClientSecret, Endpoint: found.Endpoint(), RedirectURL: p.Callback, Scopes: slices.Compact(scopes)}, nil
}

// Address returns where to send a browser.
func (p *Provider) Address(ctx context.Context, a Attempt) (string, error) {
	_, client, err := p.discover(ctx)
	if err != nil {
		return "", err
	}
	return client.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), nil
}

// Redeem returns whom a code is for.
func (p *Provider) Redeem(ctx context.Context, a Attempt, code string) (Person, error) {
	provider, client, err := p.discover(ctx)
	if err != nil {
		return Person{}, err
	}
	ctx = oidc.ClientContext(ctx, providerClient)
	token, err := client.Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // whose text may repeat the request
		return Person{}, fmt.Errorf("the provider refused the code: %s %.40q", refused.Response.Status, refused.ErrorCode)
	} else if err != nil {
		return Person{}, err
	}
	signed, _ := token.Extra("id_token").(string)
	id, err := provider.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, signed)
	if err != nil {
		return Person{}, err
	} else if id.Nonce != a.Nonce {
		return Person{}, errors.New("the ID token is of another sign-in")
	}
	claims, groupsClaim := map[string]any{}, cmp.Or(p.GroupsClaim, "groups")
	if err = id.Claims(&claims); err == nil && claims[groupsClaim] == nil && provider.UserInfoEndpoint() != "" {
		// Many providers keep the ID token small, and tell the rest only when asked.
		var info *oidc.UserInfo
		if info, err = provider.UserInfo(ctx, oauth2.StaticTokenSource(token)); err == nil && info.Subject == id.Subject {
			err = info.Claims(&claims)
		}
	}
	return Person{nameIn(claims, id.Subject), textsIn(claims[groupsClaim])}, err
}

func nameIn(claims map[string]any, subject string) string {
	email, _ := claims["email"].(string)
	login, _ := claims["preferred_username"].(string)
	if claims["email_verified"] == false { // so it could be anyone's
		email = ""
	}
	return cmp.Or(email, login, subject)
}

func textsIn(claim any) (texts []string) {
	items, isList := claim.([]any)
	if !isList {
		items = []any{claim}
	}
	for _, item := range items {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}
