package kubeapi

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// Resource is one kind of object, in all namespaces.
type Resource struct {
	// Group is "" for the core API.
	Group, Name string
	// Versions are tried in order.
	Versions []string
	// MetadataOnly asks the server to leave out each object's spec and status.
	MetadataOnly bool
}

func (r Resource) String() string {
	if r.Group == "" {
		return r.Name
	}
	return r.Name + "." + r.Group
}

func (r Resource) pathOf(version string) string {
	if r.Group == "" {
		return path.Join("api", version, r.Name)
	}
	return path.Join("apis", r.Group, version, r.Name)
}

// Handler receives the objects of a resource. Put, Delete and Replace are called one at a time, and are given what
// Decode returned. Decode may run at the same time as any of them.
type Handler interface {
	// Decode returns what to keep of an object's JSON, and its resource version.
	Decode(object []byte) (decoded any, version string)
	// Put receives an object that was added or changed.
	Put(decoded any)
	// Delete receives the last state of an object that was deleted.
	Delete(decoded any)
	// Replace receives all the objects that exist. Some changes before this call were not seen.
	Replace(all []any)
}

// Watch follows one resource.
type Watch struct {
	Resource
	client  *Client
	handler Handler
	// path is the URL path of the version that the server has.
	path string

	mutex  sync.Mutex
	status Status
}

// Status is the state of a Watch.
type Status struct {
	// Tried is set once a list has been read, or has failed.
	Tried bool
	// Since is when the current stream was opened. It is zero while none is open.
	Since time.Time
	// Err is the latest failure. It is nil for a resource that the cluster does not have.
	Err error
}

// NewWatch returns a Watch that is not yet running.
func (c *Client) NewWatch(resource Resource, handler Handler) *Watch {
	return &Watch{Resource: resource, client: c, handler: handler}
}

// Status returns the current state of w.
func (w *Watch) Status() Status {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.status
}

func (w *Watch) setStatus(status Status) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.status = status
}

const (
	// unavailablePause is how long to wait before asking again for a resource that is not installed or not allowed.
	unavailablePause = time.Minute
	// resetBackoffAfter is how long a watch must have lasted for its failure to count as a new one.
	resetBackoffAfter = time.Minute
)

func newBackoff() wait.Backoff {
	return wait.Backoff{
		Duration: 500 * time.Millisecond,
		Factor:   2,
		Jitter:   0.3,
		Steps:    5,
		Cap:      8 * time.Second,
	}
}

// Run lists and watches until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	silent := logr.Discard() // Status has all that matters of the reflector's log.
	ctx = logr.NewContext(ctx, silent)
	reflector := w.newReflector(silent)
	backoff := newBackoff()
	for ctx.Err() == nil {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if err != nil {
			err = cmp.Or(w.Status().Err, err) // The status has the cause without the reflector's wording around it.
		}
		if time.Since(began) > resetBackoffAfter {
			backoff = newBackoff()
		}
		pause := backoff.Step()
		switch {
		case w.isNotInstalled(ctx, err):
			w.handler.Replace(nil)
			err = nil
			pause = unavailablePause
		case statusCode(err) == http.StatusForbidden && w.Group != "":
			pause = unavailablePause
		case statusCode(err) == http.StatusGone:
			err = nil // The resource version has expired, which the next list puts right.
		}
		w.setStatus(Status{Tried: true, Err: err})
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// isNotInstalled reports whether an error means that the cluster does not have the resource. The server checks
// permission first, so it may also answer 403 for a resource that does not exist.
func (w *Watch) isNotInstalled(ctx context.Context, err error) bool {
	if w.Group == "" {
		return false
	}
	code := statusCode(err)
	return code == http.StatusNotFound || (code == http.StatusForbidden && w.client.lacksGroup(ctx, w.Group))
}

func (w *Watch) newReflector(logger logr.Logger) *cache.Reflector {
	calls := &cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}
	pagedCalls := cache.ToListWatcherWithWatchListSemantics(calls, pagedLists{})
	options := cache.ReflectorOptions{Logger: &logger, Name: w.String(), Backoff: new(newBackoff())}
	return cache.NewReflectorWithOptions(pagedCalls, &item{}, handlerStore{w}, options)
}

// pagedLists tells the reflector not to ask for the first list as a stream, which older servers cannot send.
type pagedLists struct{}

func (pagedLists) IsWatchListSemanticsUnSupported() bool { return true }

// handlerStore is the reflector's store. It keeps nothing, and passes each object on to the watch's handler.
type handlerStore struct{ watch *Watch }

func (s handlerStore) Add(object any) error { return s.Update(object) }

func (s handlerStore) Update(object any) error {
	s.watch.handler.Put(object.(*item).decoded)
	return nil
}

func (s handlerStore) Delete(object any) error {
	s.watch.handler.Delete(object.(*item).decoded)
	return nil
}

func (s handlerStore) Replace(objects []any, _ string) error {
	for i, object := range objects {
		objects[i] = object.(*item).decoded
	}
	s.watch.handler.Replace(objects)
	s.watch.setStatus(Status{Tried: true})
	return nil
}

func (s handlerStore) Resync() error { return nil }
