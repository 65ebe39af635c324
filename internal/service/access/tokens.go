package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/literal"
)

const (
	tokenPrefix = "token/"
	// secretPrefix lets scanners of leaked secrets tell ours.
	secretPrefix = "gputally_"
)

// NewToken asks for one. Its JSON is public.
type NewToken struct {
	Name     string   `json:"name" doc:"Up to 64 letters, digits and . _ @ -"`
	Role     string   `json:"role" doc:"steps, agent, ingest, viewer or admin."`
	Accounts []string `json:"accounts,omitempty" maxItems:"1000" doc:"The only ones that a viewer sees. Default: all."`
	Cluster  string   `json:"cluster,omitempty" maxLength:"256" doc:"The only one whose records an ingest token sends. It then sends no samples or steps. Default: all."`
	Nodes    string   `json:"nodes,omitempty" maxLength:"4096" doc:"A host list of the only ones for which an agent's token speaks. Default: all."`
	Expires  string   `json:"expires,omitempty" doc:"After how long, such as 90d. Default: never."`
}

// Token describes one that was issued. Its JSON is public.
type Token struct {
	Name      string     `json:"name"`
	Role      Role       `json:"role" enum:"steps,agent,ingest,viewer,admin"`
	Accounts  []string   `json:"accounts" doc:"Null for all."`
	Cluster   string     `json:"cluster,omitempty" doc:"That it is bound to."`
	Nodes     string     `json:"nodes,omitempty" doc:"That it is bound to."`
	CreatedBy string     `json:"created_by"`
	Created   time.Time  `json:"created"`
	Expires   *time.Time `json:"expires"`
	Revoked   *time.Time `json:"revoked"`
}

// Issued is the only time that a token's secret is told. Its JSON is public.
type Issued struct {
	Token
	Secret string `json:"secret"`
}

type storedToken struct {
	Token
	Digest string `json:"digest"`
}

func (t Token) isValid(now time.Time) bool {
	return t.Revoked == nil && (t.Expires == nil || now.Before(*t.Expires))
}

// Mistake is a request that cannot be granted as it is.
type Mistake struct{ error }

// ErrNoToken is the error of a name that no issued token has.
var ErrNoToken = errors.New("no token of that name was issued; one from a file is removed from the configuration")

var tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)

// Rights returns what the token would allow.
func (n NewToken) Rights() (Rights, error) {
	return NewRights(n.Role, Limits{Accounts: n.Accounts, Cluster: n.Cluster, Nodes: n.Nodes})
}

func (n NewToken) check(now time.Time) (Token, error) {
	rights, err := n.Rights()
	t := Token{Name: n.Name, Role: rights.Role, Accounts: rights.Scope.List(), Cluster: n.Cluster, Nodes: n.Nodes, Created: now}
	if !tokenName.MatchString(n.Name) {
		return t, fmt.Errorf("%.80q is no name for a token; use up to 64 letters, digits and . _ @ -", n.Name)
	} else if err != nil || n.Expires == "" {
		return t, err
	}
	life, err := literal.Numbers{}.Duration([]byte(n.Expires), fleet.Second)
	if err != nil || life < fleet.Second {
		return t, fmt.Errorf("expires: %.40q is not a length of time, such as 12h or 90d", n.Expires)
	}
	t.Expires = new(now.Add(time.Duration(life) * time.Millisecond))
	return t, nil
}

// Issue makes a token. The name of one that is revoked or has expired can be used again.
func (k *Keyring) Issue(ctx context.Context, asked NewToken, by Identity) (*Issued, error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	t, err := asked.check(k.now().UTC().Truncate(time.Second))
	earlier, found := k.named(asked.Name)
	switch t.CreatedBy = by.Name; {
	case err != nil:
		return nil, Mistake{err}
	case found && earlier.isValid(k.now()):
		return nil, Mistake{fmt.Errorf("there is a token called %s; revoke it, or choose another name", earlier.Name)}
	case by.Proof == ByLoopback && t.Role != Admin:
		return nil, Mistake{errors.New("once there is a token every request needs one, so the first must have the role admin")}
	}
	secret := secretPrefix + rand.Text()
	if err := k.replace(ctx, earlier, storedToken{t, digestOf(secret)}); err != nil {
		return nil, err
	}
	return &Issued{t, secret}, nil
}

// Revoke ends a token. Doing so again changes nothing.
func (k *Keyring) Revoke(ctx context.Context, name string) (*Token, error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	t, found := k.named(name)
	if !found {
		return nil, ErrNoToken
	}
	t.Revoked = cmp.Or(t.Revoked, new(k.now().UTC().Truncate(time.Second)))
	return &t.Token, k.replace(ctx, t, t)
}

func (k *Keyring) named(name string) (storedToken, bool) {
	k.mutex.RLock()
	defer k.mutex.RUnlock()
	for _, t := range k.issued {
		if fleet.Fold(t.Name) == fleet.Fold(name) {
			return t, true
		}
	}
	return storedToken{}, false
}

func (k *Keyring) replace(ctx context.Context, old, t storedToken) error {
	if err := k.save(ctx, tokenPrefix+fleet.Fold(t.Name), t); err != nil {
		return err
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	delete(k.issued, old.Digest)
	k.addIssued(t)
	return nil
}

// Tokens lists those that were issued, by name.
func (k *Keyring) Tokens() []Token {
	k.mutex.RLock()
	defer k.mutex.RUnlock()
	tokens := []Token{}
	for _, t := range k.issued {
		tokens = append(tokens, t.Token)
	}
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Compare(a.Name, b.Name) })
	return tokens
}

// AnyIssued reports whether the books have a token.
func AnyIssued(ctx context.Context, books store.ReadOnlyBooks) (bool, error) {
	bodies, err := books.States(ctx, tokenPrefix)
	return len(bodies) > 0, err
}
