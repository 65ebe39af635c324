package access

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A source may try this many different wrong tokens at once, and then one in each GuessPeriod.
const (
	freeGuesses = 10
	GuessPeriod = 6 * time.Second
)

const (
	// unguessableLength is shorter than any secret that a server draws.
	unguessableLength = 24
	maxSources        = 10_000
	maxRemembered     = 64 // secrets of one source
)

// IsGuessable reports whether a right secret could be found by guessing: it is a short token from
// a file, or the steps token of one.
func (k *Keyring) IsGuessable(secret string) bool {
	k.mutex.RLock()
	defer k.mutex.RUnlock()
	digest := digestOf(secret)
	return k.short[digest] || k.short[k.parents[digest]]
}

// Guesses limits how fast each source, such as an address, can try tokens. Trying one again is
// no guess, so an agent whose token was revoked never counts against its neighbours. The zero
// value is ready, and it is safe for concurrent use.
type Guesses struct {
	mutex   sync.Mutex
	sources map[string]*guesser
}

type guesser struct {
	limiter *rate.Limiter
	// wrong and right have the digests of the secrets that it has tried.
	wrong, right map[string]bool
}

// Wrong notes a wrong secret, and reports whether the source may be told that it is.
func (g *Guesses) Wrong(source, secret string, now time.Time) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	from := g.guesser(source, now)
	digest := digestOf(secret)
	if from.wrong[digest] {
		return true
	}
	if !from.limiter.AllowN(now, 1) {
		return false
	}
	remember(from.wrong, digest)
	return true
}

// Right reports whether a source may use a right secret. While it has used up its guesses, it may
// use only those that it has used before: any other could be the guess that hit.
func (g *Guesses) Right(source, secret string, now time.Time) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	from := g.guesser(source, now)
	digest := digestOf(secret)
	if !from.right[digest] && from.limiter.TokensAt(now) < 1 {
		return false
	}
	remember(from.right, digest)
	return true
}

func remember(digests map[string]bool, digest string) {
	if len(digests) >= maxRemembered && !digests[digest] {
		clear(digests)
	}
	digests[digest] = true
}

func (g *Guesses) guesser(source string, now time.Time) *guesser {
	if g.sources == nil {
		g.sources = map[string]*guesser{}
	}
	if g.sources[source] == nil && len(g.sources) >= maxSources {
		g.forgetRested(now)
	}
	if g.sources[source] == nil && len(g.sources) >= maxSources {
		source = "all others"
	}
	if g.sources[source] == nil {
		g.sources[source] = &guesser{rate.NewLimiter(rate.Every(GuessPeriod), freeGuesses), map[string]bool{}, map[string]bool{}}
	}
	return g.sources[source]
}

func (g *Guesses) forgetRested(now time.Time) {
	for source, from := range g.sources {
		if from.limiter.TokensAt(now) >= freeGuesses {
			delete(g.sources, source)
		}
	}
}
