package access

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"
)

func TestEveryWayFindsThePeersUser(t *testing.T) {
	ways := map[string]func(client, server netip.AddrPort) (int, error){
		"the usual way": PeerUser,
		"/proc":         searchProc,
	}
	if _, err := exec.LookPath("lsof"); err == nil {
		ways["lsof"] = askLsof
	}
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		if err != nil {
			t.Log("this machine lacks", address)
			continue
		}
		t.Cleanup(func() { _ = listener.Close() })
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		client := netip.MustParseAddrPort(conn.LocalAddr().String())
		server := netip.MustParseAddrPort(listener.Addr().String())
		for name, find := range ways {
			if uid, err := find(client, server); err != nil || uid != os.Geteuid() {
				t.Errorf("%s, by %s: %d %v", address, name, uid, err)
			}
		}

		// The kernel shows a socket that was closed as root's.
		if err := conn.Close(); err != nil {
			t.Fatal(err)
		}
		for name, find := range ways {
			if uid, err := find(client, server); err == nil {
				t.Errorf("%s, by %s: a closed connection is of user %d", address, name, uid)
			}
		}
	}
}
