package lifecycle

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"
)

// Options bound a Manager. The zero value has the defaults.
type Options struct {
	// MaxJobs is the most that are kept. Default: 10,000. To make room, the job that finished
	// first goes or, if none has finished, the one that was heard of least lately.
	MaxJobs int
	// KeepFinished is how long a job is kept after its T8 was recorded. Default: an hour.
	// One that has not finished never expires.
	KeepFinished time.Duration
	// Now is the clock. Default: time.Now.
	Now func() time.Time
}

// Manager keeps the timelines of recent jobs. It is safe for concurrent use.
type Manager struct {
	options Options

	mutex sync.Mutex
	jobs  map[string]*job
	// Both have the next to go at their front.
	underWay, finished list.List
	counts             [Running + 1]int
}

type job struct {
	Timeline
	place   *list.Element
	expires time.Time // zero until it has finished
}

// NewManager returns one with no jobs.
func NewManager(options Options) *Manager {
	options.MaxJobs = cmp.Or(max(options.MaxJobs, 0), 10_000)
	options.KeepFinished = cmp.Or(max(options.KeepFinished, 0), time.Hour)
	if options.Now == nil {
		options.Now = time.Now
	}
	return &Manager{options: options, jobs: map[string]*job{}}
}

// Record notes that a job reached a point, and adds to its labels, which may be nil.
// Points may come in any order. Of several times for one point, the earliest counts. It
// ignores a zero time, and a point that is none of T1 to T8.
func (m *Manager) Record(key string, point Point, at time.Time, labels Labels) {
	if !point.valid() || at.IsZero() {
		return
	}
	defer m.lock()()
	j := m.jobs[key]
	if j == nil {
		if len(m.jobs) == m.options.MaxJobs {
			m.remove(cmp.Or(m.finished.Front(), m.underWay.Front()).Value.(*job))
		}
		j = &job{Timeline: Timeline{Key: key, Labels: Labels{}}}
		m.jobs[key], j.place = j, m.underWay.PushBack(j)
	}
	m.count(j, -1)
	if before, known := j.Time(point); !known || at.Before(before) {
		j.points[point-1] = at
	}
	m.count(j, 1)
	maps.Copy(j.Labels, labels)
	if j.expires.IsZero() && point == T8 {
		m.underWay.Remove(j.place)
		j.place, j.expires = m.finished.PushBack(j), m.options.Now().Add(m.options.KeepFinished)
	} else if j.expires.IsZero() {
		m.underWay.MoveToBack(j.place)
	}
}

// Forget drops a job: one that vanished, or that starts over.
func (m *Manager) Forget(key string) {
	defer m.lock()()
	if j := m.jobs[key]; j != nil {
		m.remove(j)
	}
}

// Timeline returns a copy of a job's.
func (m *Manager) Timeline(key string) (_ Timeline, known bool) {
	defer m.lock()()
	if j := m.jobs[key]; j != nil {
		return j.copy(), true
	}
	return Timeline{}, false
}

// Time returns when a job reached a point, if that is known.
func (m *Manager) Time(key string, point Point) (_ time.Time, known bool) {
	t, _ := m.Timeline(key)
	return t.Time(point)
}

// Duration returns how long a job was, or has been, in a status, if that is known.
func (m *Manager) Duration(key string, status Status) (_ time.Duration, known bool) {
	t, _ := m.Timeline(key)
	return t.Duration(status, m.options.Now())
}

// Labels returns a copy of a job's.
func (m *Manager) Labels(key string) (_ Labels, known bool) {
	t, known := m.Timeline(key)
	return t.Labels, known
}

// Count returns how many jobs are in a status now.
func (m *Manager) Count(status Status) int {
	defer m.lock()()
	if !status.valid() {
		return 0
	}
	return m.counts[status]
}

// Timelines returns copies of all, in order of key.
func (m *Manager) Timelines() []Timeline {
	unlock := m.lock()
	all := make([]Timeline, 0, len(m.jobs))
	for _, j := range m.jobs {
		all = append(all, j.copy())
	}
	unlock()
	slices.SortFunc(all, func(a, b Timeline) int { return cmp.Compare(a.Key, b.Key) })
	return all
}

// lock also drops what has expired.
func (m *Manager) lock() (unlock func()) {
	m.mutex.Lock()
	for now := m.options.Now(); m.finished.Len() > 0 && !m.finished.Front().Value.(*job).expires.After(now); {
		m.remove(m.finished.Front().Value.(*job))
	}
	return m.mutex.Unlock
}

func (m *Manager) count(j *job, by int) {
	if status, underWay := j.Status(); underWay {
		m.counts[status] += by
	}
}

func (m *Manager) remove(j *job) {
	m.count(j, -1)
	m.underWay.Remove(j.place) // each does nothing to an element of the other
	m.finished.Remove(j.place)
	delete(m.jobs, j.Key)
}

func (j *job) copy() Timeline { return Timeline{j.Key, maps.Clone(j.Labels), j.points} }
