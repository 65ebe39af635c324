//go:build !linux

package access

import "net/netip"

// PeerUser returns the id of the user whose process has the client's end of a TCP connection
// within this machine.
func PeerUser(client, server netip.AddrPort) (int, error) { return askLsof(client, server) }
