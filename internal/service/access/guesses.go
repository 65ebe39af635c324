package access

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A source may try freeGuesses different wrong tokens at once, and then one in each GuessPeriod.
const (
	freeGuesses = 10
	GuessPeriod = 6 * time.Second
)

const (
	maxSources = 10_000
	// overflowSource shares one limit among the sources that come when maxSources are being tracked.
	overflowSource = "all others"
	// maxRemembered is how many wrong secrets, and how many right ones, are kept for a source.
	maxRemembered = 64
)

// GuessLimiter limits how fast each source, such as an IP address, can try tokens. Repeating a wrong
// token is not a new guess, so an agent whose token was revoked does not lock out others at its
// address. The zero value is ready, and it is safe for concurrent use.
type GuessLimiter struct {
	mutex   sync.Mutex
	sources map[string]*guessHistory
}

// guessHistory is what one source has tried.
type guessHistory struct {
	limiter      *rate.Limiter
	wrong, right digestSet
}

type digestSet map[string]bool

// add bounds the set by starting afresh when it is full.
func (s digestSet) add(digest string) {
	if len(s) >= maxRemembered && !s[digest] {
		clear(s)
	}
	s[digest] = true
}

// Wrong notes a wrong secret. It reports whether the source is within its limit, and so may be told
// that the secret is wrong.
func (g *GuessLimiter) Wrong(source, secret string, now time.Time) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	history := g.historyOf(source, now)
	digest := digestOf(secret)
	if history.wrong[digest] {
		return true
	}
	if !history.limiter.AllowN(now, 1) {
		return false
	}
	history.wrong.add(digest)
	return true
}

// Right reports whether a source may use a right secret. A source that has used up its guesses may
// use only the secrets that it has used before, because any other could be a lucky guess.
func (g *GuessLimiter) Right(source, secret string, now time.Time) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	history := g.historyOf(source, now)
	digest := digestOf(secret)
	if !history.right[digest] && history.limiter.TokensAt(now) < 1 {
		return false
	}
	history.right.add(digest)
	return true
}

func (g *GuessLimiter) historyOf(source string, now time.Time) *guessHistory {
	if history, ok := g.sources[source]; ok {
		return history
	}
	if g.sources == nil {
		g.sources = map[string]*guessHistory{}
	}
	if len(g.sources) >= maxSources {
		g.forgetRecovered(now)
	}
	if len(g.sources) >= maxSources {
		source = overflowSource
	}
	if g.sources[source] == nil {
		g.sources[source] = &guessHistory{
			limiter: rate.NewLimiter(rate.Every(GuessPeriod), freeGuesses),
			wrong:   digestSet{},
			right:   digestSet{},
		}
	}
	return g.sources[source]
}

// forgetRecovered drops the sources that have all their guesses again.
func (g *GuessLimiter) forgetRecovered(now time.Time) {
	for source, history := range g.sources {
		if history.limiter.TokensAt(now) >= freeGuesses {
			delete(g.sources, source)
		}
	}
}
