package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/gputally/gputally/internal/api/server"
)

// reloader implements server.Source. It outlasts a term as the leader.
type reloader struct {
	flags   *serveFlags
	atStart *settings

	mutex  sync.Mutex
	latest *settings
}

func (r *reloader) Reread(apply func(server.Settings, []string) error) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	next, err := r.flags.resolve()
	if err == nil {
		next.Data, err = dataOrDefault(next.Data)
	}
	if err == nil {
		err = apply(next.reloadable(), r.atStart.AwaitRestart(&next.File))
	}
	if err == nil {
		r.latest = next
	}
	return err
}

func (r *reloader) current() server.Settings {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.latest.reloadable()
}

// reloadOnHangUp returns how to stop. A standby keeps what it reads for when it leads.
func (p *serving) reloadOnHangUp(ctx context.Context) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		for range signals {
			if api := p.leading.Load(); api != nil {
				api.ReloadOnSignal(ctx)
			} else if err := p.reloader.Reread(func(server.Settings, []string) error { return nil }); err != nil {
				p.options.Log.Error("the old configuration stays in force", "error", err)
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
