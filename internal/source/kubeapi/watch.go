package kubeapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// Resource is one kind of object, in all namespaces.
type Resource struct {
	Group, Name string
	// Versions are tried in order.
	Versions     []string
	MetadataOnly bool
}

func (r Resource) String() string {
	if r.Group == "" {
		return r.Name
	}
	return r.Name + "." + r.Group
}

// Handler is told of a resource's objects, one call at a time but for Decode.
type Handler interface {
	// Decode returns what to keep of an object, and its resource version.
	Decode(object []byte) (kept any, version string)
	Put(kept any)
	// Delete is given an object as it was when it went.
	Delete(kept any)
	// Replace is given all that there are. Changes before it went unseen.
	Replace(all []any)
}

// Watch follows one resource.
type Watch struct {
	Resource
	client  *Client
	handler Handler
	path    string // of the version that is served

	mutex  sync.Mutex
	status Status
}

// Status is how a Watch stands.
type Status struct {
	// Tried is set once a list has been read, or has failed.
	Tried bool
	// Since is when the stream that is open now was opened, or zero.
	Since time.Time
	// Err is nil for a resource that the cluster does not have.
	Err error
}

// NewWatch returns one that is not yet running.
func (c *Client) NewWatch(resource Resource, handler Handler) *Watch {
	return &Watch{Resource: resource, client: c, handler: handler}
}

// Status returns how w stands.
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

// absentPause is how soon a resource that is not installed, or not allowed, is asked for again.
const absentPause = time.Minute

// Run lists and watches until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	quiet := logr.Discard() // Status has what matters
	ctx = logr.NewContext(ctx, quiet)
	retry := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.3, Steps: 5, Cap: 8 * time.Second}
	calls := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.watch}, pagedLists{})
	reflector := cache.NewReflectorWithOptions(calls, &item{}, store{w}, cache.ReflectorOptions{Logger: &quiet, Name: w.String(), Backoff: new(retry)})
	for backoff := retry; ctx.Err() == nil; {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if time.Since(began) > absentPause {
			backoff = retry
		}
		pause := backoff.Step()
		if err != nil {
			err = cmp.Or(w.Status().Err, err) // without the reflector's wording
		}
		switch code := statusCode(err); {
		case w.Group != "" && (code == http.StatusNotFound || code == http.StatusForbidden && w.client.lacks(ctx, w.Group)):
			w.handler.Replace(nil)
			err, pause = nil, absentPause
		case code == http.StatusForbidden && w.Group != "":
			pause = absentPause
		case code == http.StatusGone:
			err = nil
		}
		w.setStatus(Status{Tried: true, Err: err})
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func statusCode(err error) int32 {
	if refused := new(apierrors.StatusError); errors.As(err, &refused) {
		return refused.ErrStatus.Code
	}
	return 0
}

// pagedLists tells the reflector not to ask for the first list as a stream, which
// older servers lack.
type pagedLists struct{}

func (pagedLists) IsWatchListSemanticsUnSupported() bool { return true }

// store is the reflector's, and passes all on.
type store struct{ *Watch }

func (s store) Add(object any) error { return s.Update(object) }
func (s store) Resync() error        { return nil }

func (s store) Update(object any) error {
	s.handler.Put(object.(*item).kept)
	return nil
}

func (s store) Delete(object any) error {
	s.handler.Delete(object.(*item).kept)
	return nil
}

func (s store) Replace(objects []any, _ string) error {
	for i, object := range objects {
		objects[i] = object.(*item).kept
	}
	s.handler.Replace(objects)
	s.setStatus(Status{Tried: true})
	return nil
}
