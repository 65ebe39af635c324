//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

var (
	shellBlock = regexp.MustCompile("(?s)(<!-- not run: [^>]*-->\n)?```sh\n(.*?)```")
	// A person waits for what they start in the background, and a script must be told to.
	serverStart = regexp.MustCompile(`(?m)^gputally serve .*&$`)
	expectation = regexp.MustCompile(`<!-- prints: (.*?) -->`)
)

const scriptHead = `set -euxo pipefail
ready() { for _ in $(seq 600); do curl -sfk -m 5 http://127.0.0.1:8231/readyz || curl -sfk -m 5 https://127.0.0.1:8231/readyz && return; kill -0 $!; sleep 0.2; done; return 1; }
`

// What each guide takes its reader to have, beside gputally.
var guides = map[string]func(t *testing.T){
	"chargeback": func(*testing.T) {}, "operating": func(*testing.T) {}, "moving": func(*testing.T) {},
	"workstation": func(t *testing.T) {
		t.Setenv("LD_LIBRARY_PATH", fakeDriver(t))
		t.Setenv("FAKE_NVML_STATE", writeFile(t, t.TempDir(), "state", "w"))
	},
	"training": func(t *testing.T) { t.Setenv("PATH", os.Getenv("PATH")+":"+filepath.Dir(python(t, "torchrun"))) },
	"slurm": func(t *testing.T) {
		c := startSlurm(t)
		c.submit("--account vision --gres gpu:1", "sleep 2")
		c.idle()
		t.Setenv("PATH", c.dir+":"+os.Getenv("PATH"))
	},
	"kubernetes": func(t *testing.T) {
		k := startKubernetes(t, "--allow-privileged")
		k.node("n1", `"nvidia.com/gpu.product": "H100"`, gpus(8))
		k.run(k.call("POST", pods, largePod, 1, 0, 0, 1).Name, time.Now())
		t.Setenv("KUBECONFIG", k.admin)
	},
}

// It runs each guide's commands in order, in a network where the usual port is free and nothing else is.
func TestGuidesWork(t *testing.T) {
	if os.Getenv(ownNetworkMark) == "" { // one that sets variables cannot be parallel
		t.Parallel()
	}
	if !inOwnNetwork(t) {
		return
	}
	root := filepath.Dir(filepath.Dir(binary))
	for name, prepare := range guides {
		t.Run(name, func(t *testing.T) {
			page, script, dir := output(t, "", "cat", guidePath(name)), scriptHead, t.TempDir()
			for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
				if block[1] == "" {
					script += serverStart.ReplaceAllString(block[2], "$0\nready")
				}
			}
			for _, link := range []string{"examples", "deploy", "integration/testdata/train.py"} {
				check(t, os.Symlink(filepath.Join(root, link), filepath.Join(dir, filepath.Base(link))))
			}
			prepare(t)
			log, err := os.Create(filepath.Join(t.TempDir(), "log"))
			check(t, err)
			defer log.Close()
			shell := exec.CommandContext(t.Context(), "timeout", "150", "bash", "-c", script)
			shell.Dir, shell.Stdout, shell.Stderr, shell.SysProcAttr = dir, log, log, &syscall.SysProcAttr{Setpgid: true}
			shell.Env = append(os.Environ(), "HOME="+dir, "XDG_DATA_HOME=", "TZ=UTC", "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
			err = shell.Run()
			_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // what it left in the background
			eventually(t, "its processes to end", func() bool { return exec.CommandContext(t.Context(), "curl", "-s", "127.0.0.1:8231").Run() != nil })
			said := output(t, "", "cat", log.Name())
			if err != nil || !expectation.MatchString(page) {
				t.Fatal(err, "\n", said)
			}
			for _, want := range expectation.FindAllStringSubmatch(page, -1) {
				wantText(t, said, want[1])
			}
		})
	}
}

func guidePath(name string) string {
	if name == "operating" {
		return "../docs/operating/operating.md"
	}
	return "../docs/getting-started/" + name + ".md"
}
