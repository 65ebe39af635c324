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
	// MaxJobs is the most jobs that are kept. Default: 10,000. To make room, the job that finished
	// first is dropped or, if none has finished, the one that was least recently recorded.
	MaxJobs int
	// KeepFinished is how long a job is kept after its T8 was recorded. Default: an hour.
	// A job that has not finished never expires.
	KeepFinished time.Duration
	// Now is the clock. Default: time.Now.
	Now func() time.Time
}

// Manager keeps the timelines of recent jobs. It is safe for concurrent use.
type Manager struct {
	options Options

	mutex sync.Mutex
	jobs  map[string]*job
	// Each job is in one of these lists, which have the next job to be dropped at their front.
	underWay, finished list.List
	// counts has the number of jobs in each status.
	counts [Running + 1]int
}

type job struct {
	Timeline
	// element is the job's place in its list.
	element *list.Element
	// expires is zero until the job has finished.
	expires time.Time
}

func (j *job) hasFinished() bool { return !j.expires.IsZero() }

func (j *job) cloneTimeline() Timeline {
	clone := j.Timeline
	clone.Labels = maps.Clone(j.Labels)
	return clone
}

// NewManager returns a manager with no jobs.
func NewManager(options Options) *Manager {
	if options.MaxJobs <= 0 {
		options.MaxJobs = 10_000
	}
	if options.KeepFinished <= 0 {
		options.KeepFinished = time.Hour
	}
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
	m.lockAndExpire()
	defer m.mutex.Unlock()
	j := m.jobs[key]
	if j == nil {
		j = m.add(key)
	}
	maps.Copy(j.Labels, labels)

	// The new point may put the job in another status.
	m.addToCount(j, -1)
	if recorded, known := j.Time(point); !known || at.Before(recorded) {
		j.points[point-T1] = at
	}
	m.addToCount(j, 1)

	if j.hasFinished() {
		return
	}
	if point == T8 {
		m.underWay.Remove(j.element)
		j.element = m.finished.PushBack(j)
		j.expires = m.options.Now().Add(m.options.KeepFinished)
	} else {
		m.underWay.MoveToBack(j.element)
	}
}

// Forget drops a job, such as one that has vanished or that starts over.
func (m *Manager) Forget(key string) {
	m.lockAndExpire()
	defer m.mutex.Unlock()
	if j := m.jobs[key]; j != nil {
		m.remove(j)
	}
}

// Timeline returns a copy of a job's timeline.
func (m *Manager) Timeline(key string) (_ Timeline, known bool) {
	m.lockAndExpire()
	defer m.mutex.Unlock()
	if j := m.jobs[key]; j != nil {
		return j.cloneTimeline(), true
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

// Labels returns a copy of a job's labels.
func (m *Manager) Labels(key string) (_ Labels, known bool) {
	t, known := m.Timeline(key)
	return t.Labels, known
}

// Count returns how many jobs are in a status now.
func (m *Manager) Count(status Status) int {
	m.lockAndExpire()
	defer m.mutex.Unlock()
	if !status.valid() {
		return 0
	}
	return m.counts[status]
}

// Timelines returns copies of all the timelines, in the order of their keys.
func (m *Manager) Timelines() []Timeline {
	m.lockAndExpire()
	all := make([]Timeline, 0, len(m.jobs))
	for _, j := range m.jobs {
		all = append(all, j.cloneTimeline())
	}
	m.mutex.Unlock()

	slices.SortFunc(all, func(a, b Timeline) int { return cmp.Compare(a.Key, b.Key) })
	return all
}

// lockAndExpire takes the mutex, and drops the jobs that have expired. That saves a goroutine to do it.
func (m *Manager) lockAndExpire() {
	m.mutex.Lock()
	now := m.options.Now()
	for m.finished.Len() > 0 {
		oldest := m.finished.Front().Value.(*job)
		if oldest.expires.After(now) {
			return
		}
		m.remove(oldest)
	}
}

// add returns a new job, for which it drops another if the manager is full.
func (m *Manager) add(key string) *job {
	if len(m.jobs) == m.options.MaxJobs {
		oldest := cmp.Or(m.finished.Front(), m.underWay.Front())
		m.remove(oldest.Value.(*job))
	}
	j := &job{Timeline: Timeline{Key: key, Labels: Labels{}}}
	j.element = m.underWay.PushBack(j)
	m.jobs[key] = j
	return j
}

func (m *Manager) remove(j *job) {
	m.addToCount(j, -1)
	// A list ignores an element that is not its own.
	m.underWay.Remove(j.element)
	m.finished.Remove(j.element)
	delete(m.jobs, j.Key)
}

// addToCount changes the count of the status that a job is in, if it is in any.
func (m *Manager) addToCount(j *job, change int) {
	if status, underWay := j.Status(); underWay {
		m.counts[status] += change
	}
}
