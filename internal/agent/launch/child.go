package launch

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU}

// Ending is how a command ended.
type Ending struct {
	Code   int // as a shell gives it
	signal syscall.Signal
}

// Run runs a command to its end, and passes signals on to it. The error is for one that did not start.
func Run(command *exec.Cmd) (Ending, error) {
	signals := make(chan os.Signal, 16)
	for _, s := range passedOn {
		if !signal.Ignored(s) { // as under nohup, which the command is to inherit
			signal.Notify(signals, s)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr must not end us
	defer signal.Stop(signals)
	if err := command.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return Ending{Code: 127}, err
	} else if err != nil {
		return Ending{Code: 126}, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = command.Wait() // its state says how
	}()
	for {
		select {
		case s := <-signals:
			if s != syscall.SIGINT && s != syscall.SIGQUIT || !inForeground() {
				_ = command.Process.Signal(s) // it may be gone
			}
		case <-ended:
			status := command.ProcessState.Sys().(syscall.WaitStatus)
			if status.Signaled() {
				return Ending{128 + int(status.Signal()), status.Signal()}, nil
			}
			return Ending{Code: status.ExitStatus()}, nil
		}
	}
}

// inForeground reports whether the terminal sends its signals to the command itself.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}

// Repeat ends this process by the signal that ended the command, if that is one which Go lets do so.
func (e Ending) Repeat() {
	switch e.signal {
	case syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL:
		signal.Reset(e.signal)
		if syscall.Kill(os.Getpid(), e.signal) == nil {
			time.Sleep(time.Second)
		}
	}
}
