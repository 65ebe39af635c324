package access

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Settings are what the configuration says of access.
type Settings struct {
	Tokens []FixedToken
	// Groups are those of the sign-in provider whose members are let in.
	Groups map[string]Rights
}

// IsEmpty reports whether they let nobody in.
func (s Settings) IsEmpty() bool { return len(s.Tokens)+len(s.Groups) == 0 }

// FixedToken comes from a file or the environment, and is never stored.
type FixedToken struct {
	Name, Secret string
	Rights
}

// Keyring knows the tokens and the sessions. The books have only their digests. It is safe
// for concurrent use.
type Keyring struct {
	books store.Books
	now   func() time.Time

	changing sync.Mutex // held from checking a change to having stored it
	mutex    sync.RWMutex
	fixed    map[string]Identity // each of these is by digest
	issued   map[string]storedToken
	sessions map[string]session
	groups   map[string]Rights
	// parents has the digest of each token, by that of its steps token.
	parents map[string]string
	short   map[string]bool // the digests of the fixed tokens that could be guessed
}

// digestOf needs no salt or stretching: the secrets that are stored have 128 random bits.
func digestOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Open reads the tokens and the sessions that the books have.
func Open(ctx context.Context, books store.Books, now func() time.Time) (*Keyring, error) {
	k := &Keyring{books: books, now: now, issued: map[string]storedToken{}, sessions: map[string]session{}, parents: map[string]string{}}
	return k, errors.Join(
		readEach(ctx, books, tokenPrefix, k.addIssued),
		readEach(ctx, books, sessionPrefix, func(s session) { k.sessions[s.Digest] = s }))
}

func readEach[T any](ctx context.Context, books store.ReadOnlyBooks, prefix string, visit func(T)) error {
	bodies, err := books.States(ctx, prefix)
	for _, body := range bodies {
		var one T
		if err := json.Unmarshal(body, &one); err != nil {
			return fmt.Errorf("a record under %s is damaged: %w", prefix, err)
		}
		visit(one)
	}
	return err
}

func (k *Keyring) save(ctx context.Context, name string, record any) error {
	body, _ := json.Marshal(record) // plain values
	return k.books.SetState(context.WithoutCancel(ctx), name, body)
}

// Configure replaces the settings.
func (k *Keyring) Configure(settings Settings) {
	fixed, short := map[string]Identity{}, map[string]bool{}
	for _, t := range settings.Tokens {
		short[digestOf(t.Secret)] = len(t.Secret) < unguessableLength
		if _, taken := fixed[digestOf(t.Secret)]; !taken {
			fixed[digestOf(t.Secret)] = Identity{t.Name, t.Rights, ByFixedToken}
		}
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.fixed = fixed
	k.short = short
	k.groups = settings.Groups
	for digest := range fixed {
		k.noteParent(digest)
	}
}

// IsEmpty reports whether nothing asks for a token. One that was revoked still does, so that
// revoking the last does not let everyone in.
func (k *Keyring) IsEmpty() bool {
	k.mutex.RLock()
	defer k.mutex.RUnlock()
	return len(k.fixed)+len(k.issued)+len(k.groups) == 0
}

// Identify returns whose a token or a session is.
func (k *Keyring) Identify(secret string) (Identity, bool) {
	if secret == "" {
		return Identity{}, false
	}
	// The time that a lookup takes can tell only of the digest.
	digest := digestOf(secret)
	k.mutex.RLock()
	defer k.mutex.RUnlock()
	if who, ok := k.identifyToken(digest); ok {
		return who, true
	}
	if who, ok := k.identifyToken(k.parents[digest]); ok && who.Refusal(SendingSteps) == "" {
		who.Rights = Rights{Role: Steps, Scope: fleet.AllAccounts()}
		return who, true
	}
	if s, ok := k.sessions[digest]; ok && k.now().Before(s.Expires) {
		rights, _ := k.rightsOf(s.Groups)
		return Identity{s.Name, rights, BySignIn}, rights.Role != ""
	}
	return Identity{}, false
}

// identifyToken needs the mutex.
func (k *Keyring) identifyToken(digest string) (Identity, bool) {
	if who, ok := k.fixed[digest]; ok {
		return who, true
	}
	t, ok := k.issued[digest]
	if !ok || !t.isValid(k.now()) {
		return Identity{}, false
	}
	rights, err := NewRights(string(t.Role), Limits{Accounts: t.Accounts, Cluster: t.Cluster, Nodes: t.Nodes})
	return Identity{t.Name, rights, ByIssuedToken}, err == nil
}

// addIssued needs the mutex.
func (k *Keyring) addIssued(t storedToken) {
	k.issued[t.Digest] = t
	k.noteParent(t.Digest)
}
