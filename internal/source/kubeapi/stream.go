package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// item carries what is kept of an object through the reflector.
type item struct {
	version string
	kept    any
}

func (i *item) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (i *item) DeepCopyObject() runtime.Object   { return new(*i) }
func (i *item) GetObjectMeta() metav1.Object     { return &metav1.ObjectMeta{ResourceVersion: i.version} }

func (w *Watch) decode(object []byte) *item {
	kept, version := w.handler.Decode(object)
	return &item{version, kept}
}

func (w *Watch) accept(suffix string) string {
	if w.MetadataOnly {
		return acceptMetadata(suffix)
	}
	return acceptJSON
}

const pageTime = 2 * time.Minute

// list ignores the reflector's options, which allow an old answer from a cache: a
// pod that such a list lacked would be taken to have vanished.
func (w *Watch) list(ctx context.Context, _ metav1.ListOptions) (_ runtime.Object, err error) {
	list := &metav1.List{}
	for _, version := range w.Versions {
		if w.path = path.Join("apis", w.Group, version, w.Name); w.Group == "" {
			w.path = path.Join("api", version, w.Name)
		}
		if err = w.addPage(ctx, list); statusCode(err) != http.StatusNotFound {
			break
		}
	}
	for err == nil && list.Continue != "" {
		err = w.addPage(ctx, list)
	}
	if err != nil {
		w.setStatus(Status{Tried: w.Status().Tried, Err: err})
		return nil, err
	}
	return list, nil
}

func (w *Watch) addPage(ctx context.Context, list *metav1.List) error {
	ctx, cancel := context.WithTimeout(ctx, pageTime)
	defer cancel()
	body, err := w.client.get(ctx, w.path, url.Values{"limit": {"500"}, "continue": {list.Continue}}, w.accept("List"))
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
	} else if page.Metadata.ResourceVersion == "" {
		return errors.New("the answer is not a list of an API server")
	}
	for _, object := range page.Items {
		list.Items = append(list.Items, runtime.RawExtension{Object: w.decode(object)})
	}
	list.ListMeta = page.Metadata
	return nil
}

func (w *Watch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	const grace = 30 * time.Second // for a connection that dies without a word
	ctx, cancel := context.WithTimeout(ctx, time.Duration(*options.TimeoutSeconds)*time.Second+grace)
	body, err := w.client.get(ctx, w.path, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {options.ResourceVersion},
		"timeoutSeconds": {strconv.FormatInt(*options.TimeoutSeconds, 10)},
	}, w.accept(""))
	if err != nil {
		cancel()
		w.setStatus(Status{Tried: true, Err: err})
		return nil, err
	}
	w.setStatus(Status{Tried: true, Since: time.Now()})
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer cancel()
		select {
		case <-proxy.StopChan():
		case <-ctx.Done():
		}
	}()
	go func() {
		defer close(events)
		defer body.Close()
		w.pump(ctx, body, events)
	}()
	return proxy, nil
}

// pump ends at any fault in the stream, and the reflector opens another.
func (w *Watch) pump(ctx context.Context, body io.Reader, events chan<- watch.Event) {
	for in, more := json.NewDecoder(body), true; more; {
		var change struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		err := in.Decode(&change)
		if more = err == nil && change.Type != watch.Error; !more {
			w.setStatus(Status{Tried: true})
		}
		var object runtime.Object = &metav1.Status{}
		if more {
			object = w.decode(change.Object)
		} else if err != nil || json.Unmarshal(change.Object, object) != nil {
			return
		}
		select {
		case events <- watch.Event{Type: change.Type, Object: object}:
		case <-ctx.Done():
			w.setStatus(Status{Tried: true})
			return
		}
	}
}
