package access

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

var errNoPeer = errors.New("no process on this machine has the other end of the connection")

// askLsof is PeerUser for systems other than Linux. Unless we are root, it finds only our own user's sockets.
func askLsof(client, server netip.AddrPort) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "lsof", "-n", "-P", "-F", "un", fmt.Sprint("-iTCP:", client.Port())).Output()
	if errors.Is(err, exec.ErrNotFound) {
		return 0, err
	}

	// Each process has a line with its user, and then one for each of its sockets.
	uid := ""
	for line := range strings.Lines(string(out)) {
		line = strings.TrimSpace(line)
		if id, isUser := strings.CutPrefix(line, "u"); isUser {
			uid = id
		} else if line == fmt.Sprintf("n%s->%s", client, server) {
			return strconv.Atoi(uid)
		}
	}
	return 0, errNoPeer
}
