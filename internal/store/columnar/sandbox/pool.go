package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/store"
)

const (
	maxWorkers = 2
	// A worker that waits saves the next query its start, which is most of a short one.
	maxIdle = 2 * time.Minute
)

// Pool runs queries, a few at a time.
type Pool struct {
	dir, tablesDir string
	limits         store.QueryLimits
	scratchRoot    func() string
	slots          chan struct{}

	mutex sync.Mutex
	idle  []*process
}

// NewPool returns a pool whose workers run in dir, may read tablesDir below it,
// and keep their files below what scratchRoot returns at the time.
func NewPool(dir, tablesDir string, limits store.QueryLimits, scratchRoot func() string) *Pool {
	return &Pool{dir: dir, tablesDir: tablesDir, limits: limits.OrDefault(), scratchRoot: scratchRoot, slots: make(chan struct{}, maxWorkers)}
}

// Query is SQL that is not trusted.
type Query struct {
	SQL     string
	Parquet bool
	// Views defines the tables of a plan. It may write files in scratch, which is
	// absolute or relative to the pool's folder.
	Views func(ctx context.Context, plan Plan, scratch string) ([]View, error)
	// Done is called when nothing reads the views any more.
	Done func()
}

// Run returns a store.QueryError if the query is at fault.
func (p *Pool) Run(ctx context.Context, query Query) (*store.Result, error) {
	if err := store.CheckText(query.SQL); err != nil {
		return nil, err
	}
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-time.After(store.MaxQueueing):
		return nil, store.ErrBusy
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	worker, err := p.take()
	if err != nil {
		return nil, fmt.Errorf("starting a query process: %w", err)
	}
	defer p.giveBack(worker)
	defer query.Done()

	ctx, cancel := context.WithTimeoutCause(ctx, p.limits.Time, p.limits.OverTime())
	defer cancel()
	for allColumns := false; ; allColumns = true {
		planned, err := worker.ask(ctx, request{SQL: query.SQL})
		if err != nil {
			return nil, err
		}
		plan := planned.Plan
		plan.AllColumns = plan.AllColumns || allColumns
		views, err := query.Views(ctx, plan, worker.Scratch)
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		answered, err := worker.ask(ctx, request{SQL: query.SQL, Run: true, Views: views, Parquet: query.Parquet})
		if err == nil {
			return &answered.Result, nil
		}
		// With all the columns DuckDB can say which one a misspelt name was meant for.
		if plan.AllColumns || !strings.HasPrefix(err.Error(), "Binder Error") {
			return nil, err
		}
	}
}

func (p *Pool) take() (*process, error) {
	root := p.scratchRoot()
	for {
		p.mutex.Lock()
		if len(p.idle) == 0 {
			p.mutex.Unlock()
			return start(p.dir, root, settings{TablesDir: p.tablesDir, Limits: p.limits})
		}
		worker := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		p.mutex.Unlock()
		if worker.retire.Stop(); worker.root == root && worker.isAlive() {
			return worker, nil
		}
		worker.stop()
	}
}

// giveBack keeps a worker, unless it holds on to much of the next query's memory.
func (p *Pool) giveBack(worker *process) {
	if !worker.isAlive() || residentBytes(worker.command.Process.Pid) > p.limits.Memory/3 {
		worker.stop()
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = append(p.idle, worker)
	worker.retire = time.AfterFunc(maxIdle, func() { p.stopIdle(func(w *process) bool { return w == worker }) })
}

func (p *Pool) stopIdle(which func(*process) bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(w *process) bool {
		if which(w) {
			w.retire.Stop()
			w.stop()
		}
		return which(w)
	})
}

// Running counts the queries that have a worker.
func (p *Pool) Running() int { return len(p.slots) }

// Close stops the workers that wait.
func (p *Pool) Close() { p.stopIdle(func(*process) bool { return true }) }

var errDied = errors.New("the process that ran the query died")
