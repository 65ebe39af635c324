package access

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	sessionPrefix = "session/"
	// SessionLife is how long a change at the provider may go unnoticed.
	SessionLife     = 12 * time.Hour
	maxSessionsEach = 20
)

// session keeps groups and not rights, so that a change to the configuration applies at once.
type session struct {
	Digest  string    `json:"digest"`
	Name    string    `json:"name"`
	Groups  []string  `json:"groups"`
	Expires time.Time `json:"expires"`
}

// ErrNoGroup is the error of someone whom the provider knows, and the configuration does not.
var ErrNoGroup = errors.New("you are in none of the groups that this server lets in")

// rightsOf needs the mutex. It also returns the groups that count.
func (k *Keyring) rightsOf(groups []string) (rights Rights, known []string) {
	for _, group := range groups {
		if more, ok := k.groups[group]; ok {
			rights, known = rights.with(more), append(known, group)
		}
	}
	return rights, known
}

// StartSession returns its secret.
func (k *Keyring) StartSession(ctx context.Context, person Person) (string, error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	secret := rand.Text()
	s := session{Digest: digestOf(secret), Name: person.Name, Expires: k.now().Add(SessionLife)}
	k.mutex.RLock()
	_, s.Groups = k.rightsOf(person.Groups)
	others := slices.SortedFunc(maps.Values(k.sessions), func(a, b session) int { return b.Expires.Compare(a.Expires) })
	k.mutex.RUnlock()
	if len(s.Groups) == 0 {
		return "", ErrNoGroup
	}
	own := 1
	for _, other := range others {
		if other.Name == s.Name {
			own++
		}
		if other.Name == s.Name && own > maxSessionsEach || k.now().After(other.Expires) {
			if err := k.forget(ctx, other.Digest); err != nil {
				return "", err
			}
		}
	}
	if err := k.save(ctx, sessionPrefix+s.Digest, s); err != nil {
		return "", err
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.sessions[s.Digest] = s
	return secret, nil
}

// EndSession does nothing if there is none.
func (k *Keyring) EndSession(ctx context.Context, secret string) error {
	k.mutex.RLock()
	s, found := k.sessions[digestOf(secret)]
	k.mutex.RUnlock()
	if !found {
		return nil
	}
	return k.forget(ctx, s.Digest)
}

func (k *Keyring) forget(ctx context.Context, digest string) error {
	if err := k.books.SetState(ctx, sessionPrefix+digest, nil); err != nil {
		return err
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	delete(k.sessions, digest)
	return nil
}
