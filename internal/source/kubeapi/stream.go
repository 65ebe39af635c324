package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// This file has the two calls that the reflector makes: list and watch.

// item carries a decoded object through the reflector, which needs only its resource version.
type item struct {
	version string
	decoded any
}

func (i *item) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (i *item) DeepCopyObject() runtime.Object { return new(*i) }

func (i *item) GetObjectMeta() metav1.Object { return &metav1.ObjectMeta{ResourceVersion: i.version} }

func (w *Watch) decode(object []byte) *item {
	decoded, version := w.handler.Decode(object)
	return &item{version: version, decoded: decoded}
}

// list ignores the reflector's options, because they allow a stale answer from the server's cache. A pod that such
// a list lacked would be taken to have vanished.
func (w *Watch) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	list, err := w.readAllPages(ctx)
	if err != nil {
		w.setStatus(Status{Tried: w.Status().Tried, Err: err})
		return nil, err
	}
	return list, nil
}

func (w *Watch) readAllPages(ctx context.Context) (*metav1.List, error) {
	list := &metav1.List{}
	if err := w.readFirstPage(ctx, list); err != nil {
		return nil, err
	}
	for list.Continue != "" {
		if err := w.readPage(ctx, list); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// readFirstPage tries the resource's versions in order, and leaves w.path at the first that the server has.
func (w *Watch) readFirstPage(ctx context.Context, list *metav1.List) error {
	var err error
	for _, version := range w.Versions {
		w.path = w.pathOf(version)
		err = w.readPage(ctx, list)
		if statusCode(err) != http.StatusNotFound {
			break
		}
	}
	return err
}

// readPage adds the next page to list. Objects are decoded page by page, so that only one page of JSON is ever
// in memory.
func (w *Watch) readPage(ctx context.Context, list *metav1.List) error {
	const pageSize = "500"
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	accept := acceptJSON
	if w.MetadataOnly {
		accept = acceptMetadataList
	}
	body, err := w.client.get(ctx, w.path, url.Values{"limit": {pageSize}, "continue": {list.Continue}}, accept)
	if err != nil {
		return err
	}
	defer body.Close()
	var page struct {
		Metadata metav1.ListMeta
		Items    []json.RawMessage
	}
	if err := json.NewDecoder(body).Decode(&page); err != nil {
		return err
	}
	if page.Metadata.ResourceVersion == "" {
		return errors.New("the answer is not a list of an API server")
	}
	for _, object := range page.Items {
		list.Items = append(list.Items, runtime.RawExtension{Object: w.decode(object)})
	}
	list.ListMeta = page.Metadata
	return nil
}

// watch opens a stream of the changes since a resource version.
func (w *Watch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	// The server ends the stream at its timeout. Ours comes later, and catches a connection that died silently.
	const grace = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, time.Duration(*options.TimeoutSeconds)*time.Second+grace)
	query := url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {options.ResourceVersion},
		"timeoutSeconds":      {strconv.FormatInt(*options.TimeoutSeconds, 10)},
	}
	accept := acceptJSON
	if w.MetadataOnly {
		accept = acceptMetadata
	}
	body, err := w.client.get(ctx, w.path, query, accept)
	if err != nil {
		cancel()
		w.setStatus(Status{Tried: true, Err: err})
		return nil, err
	}
	w.setStatus(Status{Tried: true, Since: time.Now()})

	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	go func() {
		// Cancelling the request interrupts the read, when the reflector stops the watcher.
		defer cancel()
		select {
		case <-watcher.StopChan():
		case <-ctx.Done():
		}
	}()
	go func() {
		defer close(events)
		defer body.Close()
		w.forwardEvents(ctx, body, events)
	}()
	return watcher, nil
}

// forwardEvents decodes a stream for the reflector. It returns at any error, and the reflector opens another stream.
func (w *Watch) forwardEvents(ctx context.Context, body io.Reader, events chan<- watch.Event) {
	send := func(event watch.Event) bool {
		select {
		case events <- event:
			return true
		case <-ctx.Done():
			w.markStreamClosed()
			return false
		}
	}
	decoder := json.NewDecoder(body)
	for {
		var change struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if decoder.Decode(&change) != nil {
			w.markStreamClosed()
			return
		}
		if change.Type == watch.Error {
			// The status changes first, because the reflector may open the next stream as soon as it has the event.
			w.markStreamClosed()
			failure := &metav1.Status{}
			if json.Unmarshal(change.Object, failure) == nil {
				send(watch.Event{Type: watch.Error, Object: failure})
			}
			return
		}
		if !send(watch.Event{Type: change.Type, Object: w.decode(change.Object)}) {
			return
		}
	}
}

func (w *Watch) markStreamClosed() { w.setStatus(Status{Tried: true}) }
