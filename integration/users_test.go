//go:build integration

package integration

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// asUser runs a program with another user's id, and returns all that it says.
func asUser(t *testing.T, uid string, command ...string) string {
	args := append([]string{"--reuid", uid, "--regid", uid, "--clear-groups"}, command...)
	said, _ := exec.CommandContext(t.Context(), "setpriv", args...).CombinedOutput() // it says how it ended
	return string(said)
}

// sharedFolder is one that every user can write to, with a copy of the program that all can run.
func sharedFolder(t *testing.T) (dir, program string) {
	dir, err := os.MkdirTemp("", "shared") //nolint:usetesting // only its owner can enter a test's own folder
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o777)) //nolint:gosec // as on a login node
	program = filepath.Join(dir, "gputally")
	output(t, "", "install", "-m", "755", binary, program)
	return dir, program
}

func TestOnlyTheUserWhoStartedAServerNeedsNoToken(t *testing.T) {
	t.Parallel()
	const owner, other = "61001", "61002"
	dir, program := sharedFolder(t)
	asOwner := writeFile(t, t.TempDir(), "as-owner", "#!/bin/sh\numask 0\nexec setpriv --reuid "+owner+" --regid "+owner+" --clear-groups "+program+` "$@"`)
	check(t, os.Chmod(asOwner, 0o700))
	data := filepath.Join(dir, "data")
	asUser(t, owner, "mkdir", "-m", "755", data)
	_, url := serveWith(t, asOwner, "--data", data)

	wantText(t, asUser(t, owner, "curl", "-si", "--data-binary", "m v=1", url+"/write"), "204 No Content")
	wantText(t, asUser(t, owner, program, "tables", "compact", "--server", url), "TABLE")
	for _, command := range [][]string{
		{program, "statement", "--server", url},
		{program, "token", "create", "mine", "--role", "admin", "--server", url},
		{program, "backup", filepath.Join(dir, "stolen"), "--server", url},
		{"curl", "-s", url + "/api/v1/events"},
		{"curl", "-s", url + "/metrics"},
	} {
		wantText(t, asUser(t, other, command...), "only the user who started it")
	}

	token := strings.TrimSpace(asUser(t, owner, "sh", "-c", program+" token create owner --role admin --server "+url+" 2>/dev/null"))
	wantText(t, asUser(t, other, "curl", "-si", "-H", "Authorization: Bearer "+token, url+"/api/v1/events"), "200 OK")
	check(t, filepath.WalkDir(data, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && path != data && info.Mode().Perm()&0o077 != 0 {
			t.Error(path, "has the mode", info.Mode())
		}
		return nil
	}))
}

func TestAJobGetsOnlyAStepsToken(t *testing.T) {
	t.Parallel()
	const secret = "an-admin-secret-of-some-length"
	file := writeFile(t, t.TempDir(), "admin.token", secret)
	_, url := serve(t, "--no-agent", "--data", t.TempDir(), "--token-file", file)
	const job = `env; for path in steps events; do curl -s -H "Authorization: Bearer $GPUTALLY_TOKEN" -d '{"run": "r", "rank": 0, "step": 1, "step_ms": 1}' $0/api/v1/$path; done`
	for _, given := range []string{"GPUTALLY_TOKEN=" + secret, "GPUTALLY_TOKEN_FILE=" + file} {
		said := output(t, "", "env", given, binary, "run", "--out", t.TempDir(), "--server", url, "--", "sh", "-c", job, url)
		if wantText(t, said, `"accepted":1`, "may only send the steps"); hasAny(said, secret, file) {
			t.Error("the job can find the admin's token:\n", said)
		}
	}
}
