package serve

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/process"
)

// reloader implements app.Source. It outlasts a term as the leader.
type reloader struct {
	flags   Flags
	atStart *settings

	mutex  sync.Mutex
	latest *settings
}

func (r *reloader) Reread(apply func(app.Settings, []string) error) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	next, err := r.flags.resolve()
	if err != nil {
		return err
	}
	next.Data, err = process.DataDir(next.Data)
	if err != nil {
		return err
	}
	if err := apply(next.reloadable(), r.atStart.KeysNeedingRestart(&next.File)); err != nil {
		return err
	}
	r.latest = next
	return nil
}

func (r *reloader) current() app.Settings {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.latest.reloadable()
}

// reloadOnHangUp reloads at each SIGHUP, until stop is called.
func (p *Process) reloadOnHangUp(ctx context.Context) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		for range signals {
			p.reload(ctx)
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

func (p *Process) reload(ctx context.Context) {
	if services := p.leading.Load(); services != nil {
		services.ReloadOnSignal(ctx)
		return
	}
	// A standby has nothing to apply the settings to. It keeps them for when it leads.
	if err := p.reloader.Reread(func(app.Settings, []string) error { return nil }); err != nil {
		p.log.Error("the old configuration stays in force", "error", err)
	}
}
