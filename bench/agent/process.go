package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// process is a program that the benchmark runs, with what has been measured of it.
type process struct {
	name    string
	program string
	// args end with the flag for the address to listen on, to which start adds a free address.
	args []string
	// scraped is set if its metrics are to be fetched every second.
	scraped bool

	address        string
	command        *exec.Cmd
	cpuInWarmUp    time.Duration
	maxResidentMiB float64
}

// start runs a copy of the program. The copy goes below dir, which has the stand-in for NVML.
func (p *process) start(ctx context.Context, dir string) error {
	program, err := copyProgram(p.program, dir)
	if err != nil {
		return err
	}
	p.address, err = freeAddress(ctx)
	if err != nil {
		return err
	}
	p.command = exec.CommandContext(ctx, program, append(p.args, p.address)...)
	p.command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+dir, "GPUTALLY_SERVER=")
	return p.command.Start()
}

func (p *process) kill() {
	_ = p.command.Process.Kill() // It may have ended already.
	_ = p.command.Wait()         // The error only says that it was killed.
}

// copyProgram gives a process an executable of its own, as it would have on a node of its own. If the file were
// shared, pages that other processes keep in memory would count as resident.
func copyProgram(program, dir string) (string, error) {
	original, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(dir, "bin")
	if err != nil {
		return "", err
	}
	path := filepath.Join(folder, filepath.Base(original))
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o700)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return path, errors.Join(err, file.Close())
}

func freeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (p *process) scrape(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address+"/metrics", http.NoBody)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// cpuTime adds up the nanoseconds that the scheduler has given each thread, since clock ticks are too coarse.
func (p *process) cpuTime() time.Duration {
	var total time.Duration
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.command.Process.Pid))
	for _, thread := range threads {
		stats, _ := os.ReadFile(thread) // A thread that has just ended counts as 0.
		onCPU, _, _ := strings.Cut(string(stats), " ")
		nanoseconds, _ := strconv.ParseInt(onCPU, 10, 64)
		total += time.Duration(nanoseconds)
	}
	return total
}

// memoryMiB returns a field of /proc/PID/status, such as VmRSS, or 0 if it cannot be read.
func (p *process) memoryMiB(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kib, _ := strconv.ParseFloat(string(match[1]), 64)
	return kib / 1024
}
