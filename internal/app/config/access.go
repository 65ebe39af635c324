package config

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

func parseToken(item strictyaml.Value, path pathOf) access.FixedToken {
	fields := item.Fields(keysUnder("tokens"), map[string]string{"token": "file", "secret": "file", "account": "accounts", "node": "nodes"})
	if !fields["file"].Present() {
		item.Fail(`each needs a "file" that holds it`)
	}
	role, readOnly := access.Admin, parseSwitch(fields["read_only"], false)
	switch {
	case readOnly || fields["accounts"].Present():
		role = access.Viewer
	case fields["cluster"].Present():
		role = access.Ingest
	case fields["nodes"].Present():
		role = access.Agent
	}
	token := access.FixedToken{Name: cmp.Or(fields["name"].Text(), filepath.Base(fields["file"].Text())), Secret: secretAt(fields["file"], path), Rights: parseRights(item, fields, role)}
	if readOnly && token.Role != access.Viewer {
		item.Fail("read_only is the role viewer, and no other")
	}
	return token
}

func parseRights(at strictyaml.Value, fields map[string]strictyaml.Value, usual access.Role) access.Rights {
	accounts := texts(fields["accounts"])
	limits := access.Limits{Accounts: accounts, Cluster: fields["cluster"].Text(), Nodes: strings.Join(texts(fields["nodes"]), ",")}
	if fields["cluster"].Present() && limits.Cluster == "" || fields["nodes"].Present() && limits.Nodes == "" {
		at.Fail("cluster or nodes names none; leave it out for all")
	}
	rights, err := access.NewRights(cmp.Or(fields["role"].Text(), string(usual)), limits)
	if at.Check(err); fields["accounts"].Present() && len(accounts) == 0 { // which is none, and not all
		return access.Rights{Role: access.Viewer, Scope: fleet.Accounts()}
	}
	return rights
}

func (f *File) parseSignIn(value strictyaml.Value, path pathOf) {
	fields := value.Fields(keysUnder("oidc"), map[string]string{"clientsecret": "client_secret_file", "redirecturl": "url", "issuerurl": "issuer"})
	for _, needed := range []string{"issuer", "client_id", "url", "groups"} {
		if !fields[needed].Present() {
			value.Fail("it needs issuer, client_id, url and groups, and lacks %s", needed)
		}
	}
	if issuer := parseURL(fields["issuer"], fields["issuer"].Text()); !isPrivate(issuer) {
		fields["issuer"].Fail("use https, since its keys say who is who")
	}
	home := parseURL(fields["url"], fields["url"].Text())
	if home.User != nil || home.RawQuery+home.Fragment != "" {
		fields["url"].Fail("use the dashboard's plain address, such as https://gpus.example.org")
	}
	f.Hosts = append(f.Hosts, home.Host)
	f.Provider = access.ProviderSettings{
		Issuer: fields["issuer"].Text(), ClientID: fields["client_id"].Text(), ClientSecret: secretAt(fields["client_secret_file"], path),
		Callback: home.JoinPath(access.CallbackPath).String(), Scopes: texts(fields["scopes"]), GroupsClaim: fields["groups_claim"].Text(),
	}
	f.Access.Groups = map[string]access.Rights{}
	for _, group := range fields["groups"].Pairs() {
		rights := parseRights(group, group.Fields(keysUnder("oidc.groups"), map[string]string{"account": "accounts"}), access.Viewer)
		if f.Access.Groups[group.Key] = rights; rights.Role.OnlySends() {
			group.Fail("people are viewers or admins; give a token to what sends records")
		}
	}
	if len(f.Access.Groups) == 0 {
		fields["groups"].Fail("name at least one")
	}
}

func isPrivate(address *url.URL) bool {
	return address.Scheme == "https" || address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
}
