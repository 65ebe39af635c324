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
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/service/access"
)

// unknownUser stands for a peer on another machine, or one that the system does not name.
const unknownUser = -1

// peer remembers who is at the other end of a connection, since asking can be slow.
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
	p, ok := r.Context().Value(peerKey{}).(*peer)
	if !ok {
		p = new(peer)
	}
	p.once.Do(func() {
		p.uid = unknownUser
		client, err := netip.ParseAddrPort(r.RemoteAddr)
		local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		if err != nil || !isTCP || !client.Addr().IsLoopback() {
			return
		}
		server := netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), uint16(local.Port))
		if uid, err := access.PeerUser(client, server); err == nil {
			p.uid = uid
		}
	})
	return p.uid
}

// isFromOwner reports whether a process of the user who started the server sent a request, and
// did not pass it on for another machine.
func isFromOwner(r *http.Request) bool {
	return isLoopbackName(hostName(r.Host)) && !isForwardedFromAfar(r) && peerUser(r) == os.Geteuid()
}

func isForwardedFromAfar(r *http.Request) bool {
	clients := slices.Concat(r.Header.Values("X-Forwarded-For"), r.Header.Values("X-Real-Ip"))
	if len(clients) == 0 {
		return r.Header.Get("Forwarded") != "" || r.Header.Get("Via") != ""
	}
	for client := range strings.SplitSeq(strings.Join(clients, ","), ",") {
		if !isLoopbackName(hostName(strings.TrimSpace(client))) {
			return true
		}
	}
	return false
}

var ownerName = sync.OnceValue(func() string {
	if owner, err := user.Current(); err == nil {
		return owner.Username
	}
	return fmt.Sprint(os.Geteuid())
})

// guesserOf says whose wrong tokens a request counts among: a user's on this machine, and
// otherwise an address's. One IPv6 host has a whole /64 of those.
func guesserOf(r *http.Request) string {
	if uid := peerUser(r); uid != unknownUser {
		return fmt.Sprint("user ", uid)
	}
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // all that have no address are one
	if client.Addr().Is6() {
		return netip.PrefixFrom(client.Addr(), 64).Masked().String()
	}
	return client.Addr().String()
}
