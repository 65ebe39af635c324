//go:build integration

package integration

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// asUser runs a program under another user id. It returns both of its outputs, whether or not it succeeds.
func asUser(t *testing.T, uid string, command ...string) string {
	args := append([]string{"--reuid", uid, "--regid", uid, "--clear-groups"}, command...)
	said, _ := exec.CommandContext(t.Context(), "setpriv", args...).CombinedOutput()
	return string(said)
}

// sharedFolder makes a folder that every user can write to, with a copy of the program that every user can run.
func sharedFolder(t *testing.T) (dir, program string) {
	dir, err := os.MkdirTemp("", "shared") //nolint:usetesting // only its owner can enter a test's own folder
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	check(t, os.Chmod(dir, 0o777)) //nolint:gosec // as on a login node
	program = filepath.Join(dir, "gputally")
	output(t, "", "install", "-m", "755", binary, program)
	return dir, program
}

// runAsUserScript takes a user id and a program. Its umask hides nothing, so the program must protect its own files.
const runAsUserScript = `#!/bin/sh
umask 0
exec setpriv --reuid %[1]s --regid %[1]s --clear-groups %[2]s "$@"`

func TestOnlyTheUserWhoStartedAServerNeedsNoToken(t *testing.T) {
	t.Parallel()
	const (
		owner = "61001"
		other = "61002"
	)
	dir, program := sharedFolder(t)
	runAsOwner := writeFile(t, t.TempDir(), "as-owner", fmt.Sprintf(runAsUserScript, owner, program))
	check(t, os.Chmod(runAsOwner, 0o700))
	data := filepath.Join(dir, "data")
	asUser(t, owner, "mkdir", "-m", "755", data)
	_, url := serveWith(t, runAsOwner, "--data", data)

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

	// With a token from the owner, the other user gets in.
	createToken := program + " token create owner --role admin --server " + url + " 2>/dev/null"
	token := strings.TrimSpace(asUser(t, owner, "sh", "-c", createToken))
	wantText(t, asUser(t, other, "curl", "-si", "-H", "Authorization: Bearer "+token, url+"/api/v1/events"), "200 OK")

	checkContentsArePrivate(t, data)
}

// checkContentsArePrivate checks that nothing inside a directory is open to the group or to others.
func checkContentsArePrivate(t *testing.T, dir string) {
	const groupAndOthers = 0o077
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info() // This fails if the running server has just removed the file.
		if err == nil && path != dir && info.Mode().Perm()&groupAndOthers != 0 {
			t.Error(path, "has the mode", info.Mode())
		}
		return nil
	}))
}

// tokenTryingJob prints its environment, and then tries its token on two routes of the server at $0.
const tokenTryingJob = `env
for path in steps events; do
	curl -s -H "Authorization: Bearer $GPUTALLY_TOKEN" -d '{"run": "r", "rank": 0, "step": 1, "step_ms": 1}' \
		$0/api/v1/$path
done`

func TestAJobGetsOnlyAStepsToken(t *testing.T) {
	t.Parallel()
	const secret = "an-admin-secret-of-some-length"
	file := writeFile(t, t.TempDir(), "admin.token", secret)
	_, url := serve(t, "--no-agent", "--data", t.TempDir(), "--token-file", file)
	for _, variable := range []string{"GPUTALLY_TOKEN=" + secret, "GPUTALLY_TOKEN_FILE=" + file} {
		said := output(t, "", "env", variable,
			binary, "run", "--out", t.TempDir(), "--server", url, "--", "sh", "-c", tokenTryingJob, url)
		wantText(t, said, `"accepted":1`, "may only send the steps")
		if hasAny(said, secret, file) {
			t.Error("the job can find the admin's token:\n", said)
		}
	}
}
