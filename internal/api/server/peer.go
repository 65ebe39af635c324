package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/service/access"
)

// unknownUser stands for a peer on another machine, or one that the system does not name.
const unknownUser = -1

// peer remembers which user is at the other end of a connection, since asking can be slow.
type peer struct {
	once sync.Once
	uid  int
}

type peerKey struct{}

func withPeer(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, new(peer))
}

// peerUser returns the id of the user on this machine who sent a request, or unknownUser.
func peerUser(r *http.Request) int {
	cached, ok := r.Context().Value(peerKey{}).(*peer)
	if !ok {
		return lookUpPeerUser(r)
	}
	cached.once.Do(func() { cached.uid = lookUpPeerUser(r) })
	return cached.uid
}

func lookUpPeerUser(r *http.Request) int {
	remote, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil || !remote.Addr().IsLoopback() {
		return unknownUser
	}
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !isTCP {
		return unknownUser
	}
	uid, err := access.PeerUser(remote, netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), uint16(local.Port)))
	if err != nil {
		return unknownUser
	}
	return uid
}

// isFromOwner reports whether a request came from a process of the user who started the server, and
// that process did not pass it on for another machine.
func isFromOwner(r *http.Request) bool {
	return isLoopbackName(hostName(r.Host)) && !isForwardedFromElsewhere(r) && peerUser(r) == os.Geteuid()
}

func isForwardedFromElsewhere(r *http.Request) bool {
	origins := slices.Concat(r.Header.Values("X-Forwarded-For"), r.Header.Values("X-Real-Ip"))
	if len(origins) == 0 {
		return r.Header.Get("Forwarded") != "" || r.Header.Get("Via") != ""
	}
	for origin := range strings.SplitSeq(strings.Join(origins, ","), ",") {
		if !isLoopbackName(hostName(strings.TrimSpace(origin))) {
			return true
		}
	}
	return false
}

var ownerName = sync.OnceValue(func() string {
	if owner, err := user.Current(); err == nil {
		return owner.Username
	}
	return strconv.Itoa(os.Geteuid())
})

// guesserOf says whose wrong tokens a request counts among: a user's on this machine, and otherwise an
// address's. One IPv6 host has a whole /64 of addresses.
func guesserOf(r *http.Request) string {
	if uid := peerUser(r); uid != unknownUser {
		return fmt.Sprint("user ", uid)
	}
	remote, _ := netip.ParseAddrPort(r.RemoteAddr) // All requests with no address count as one guesser.
	if remote.Addr().Is6() {
		return netip.PrefixFrom(remote.Addr(), 64).Masked().String()
	}
	return remote.Addr().String()
}
