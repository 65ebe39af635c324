//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// ownNetworkMark is the environment variable that tells a test that it is the copy in the new network namespace.
const ownNetworkMark = "GPUTALLY_TEST_OWN_NETWORK"

// inOwnNetwork reports whether the test has a network namespace of its own. If it has none, inOwnNetwork runs the
// test again in a new one and returns false, and the caller has nothing left to do.
func inOwnNetwork(t *testing.T) bool {
	if os.Getenv(ownNetworkMark) != "" {
		output(t, "", "ip", "link", "set", "lo", "up")
		return true
	}
	rerun := exec.CommandContext(t.Context(), "unshare", "--net",
		os.Args[0], "-test.v", "-test.timeout=15m", "-test.run=^"+t.Name()+"$")
	rerun.Env = append(os.Environ(), ownNetworkMark+"=1")
	said, err := rerun.CombinedOutput()
	t.Log(string(said))
	check(t, err)
	return false
}

// A cable is a veth pair between a host and the test's own namespace. A host has one for each kind of peer, so that
// it can be cut off from one kind alone.
type cable int

const (
	toClients cable = iota
	toBooks
	toSamples
)

// host is a network namespace with a cable of each kind.
type host struct {
	t         *testing.T
	number    int
	holderPID string // This process keeps the namespace alive.
}

func newHost(t *testing.T, number int) *host {
	holder := start(t, nil, "unshare", "--net", "sleep", "infinity")
	h := &host{t: t, number: number, holderPID: strconv.Itoa(holder.Process.Pid)}
	ourNamespace, _ := os.Readlink("/proc/self/ns/net")
	eventually(t, "a namespace", func() bool {
		hostNamespace, _ := os.Readlink("/proc/" + h.holderPID + "/ns/net")
		return hostNamespace != ourNamespace
	})
	for _, c := range []cable{toClients, toBooks, toSamples} {
		h.connect(c)
	}
	return h
}

// connect creates a cable and brings up both of its ends.
func (h *host) connect(c cable) {
	ourEnd := h.link(c)
	hostEnd := fmt.Sprintf("far%d", c)
	create := fmt.Sprintf("link add %s type veth peer name %s netns %s\n", ourEnd, hostEnd, h.holderPID)
	bringUp := func(device, address string) string {
		return fmt.Sprintf("addr add %s/24 dev %s\nlink set %s up\n", address, device, device)
	}
	output(h.t, create+bringUp(ourEnd, h.peer(c)), "ip", "-batch", "-")
	output(h.t, bringUp(hostEnd, h.address(c)), "nsenter", h.enter("ip", "-batch", "-")...)
}

// enter returns the arguments with which nsenter runs a command on the host.
func (h *host) enter(command ...string) []string {
	return append([]string{"--net", "--target", h.holderPID}, command...)
}

// link returns the name of the device at the test's end of a cable.
func (h *host) link(c cable) string { return fmt.Sprintf("near%d-%d", h.number, c) }

// peer returns the address of the test's end of a cable.
func (h *host) peer(c cable) string { return fmt.Sprintf("10.%d.%d.1", c, h.number) }

// address returns the address of the host's end of a cable.
func (h *host) address(c cable) string { return fmt.Sprintf("10.%d.%d.2", c, h.number) }

// through rewrites a URL on the test's loopback address into one that the host reaches by a cable.
func (h *host) through(c cable, url string) string {
	return strings.ReplaceAll(url, "127.0.0.1", h.peer(c))
}

// cut makes a cable drop every packet. The connections at its ends are not told.
func (h *host) cut(c cable) { output(h.t, "", "ip", "link", "set", h.link(c), "down") }

func (h *host) mend(c cable) { output(h.t, "", "ip", "link", "set", h.link(c), "up") }
