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

const lsofTimeout = 10 * time.Second

// askLsof is PeerUser for systems other than Linux. Unless this process is root, lsof shows only
// the sockets of its own user.
func askLsof(client, server netip.AddrPort) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lsofTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "lsof", "-n", "-P", "-F", "un", fmt.Sprint("-iTCP:", client.Port())).Output()
	// lsof also fails when it finds nothing, which the search below reports.
	if errors.Is(err, exec.ErrNotFound) {
		return 0, err
	}

	// Each process has a line such as "u1000" for its user, and then an "n" line for each socket.
	socketLine := fmt.Sprintf("n%s->%s", client, server)
	uid := ""
	for line := range strings.Lines(string(out)) {
		line = strings.TrimSpace(line)
		if id, isUser := strings.CutPrefix(line, "u"); isUser {
			uid = id
		} else if line == socketLine {
			return strconv.Atoi(uid)
		}
	}
	return 0, errNoPeer
}
