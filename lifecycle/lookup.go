package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// PodLookup asks a Prometheus what kube-state-metrics says of pods. kube-state-metrics has only the labels
// and annotations on its allow-lists, in lower case and with underscores for other
// characters: app.kubernetes.io/name is app_kubernetes_io_name.
type PodLookup struct {
	// Prometheus is its URL.
	Prometheus string
	// Timeout is for each query. Default: a second.
	Timeout time.Duration
	// Client may add credentials.
	Client *http.Client
}

// ErrNoPod says that Prometheus knows no such pod now.
var ErrNoPod = errors.New("lifecycle: Prometheus knows no such pod")

// Labels returns a pod's labels.
func (l *PodLookup) Labels(ctx context.Context, namespace, pod string) (map[string]string, error) {
	return l.lookUp(ctx, "label", namespace, pod)
}

// Annotations returns a pod's annotations.
func (l *PodLookup) Annotations(ctx context.Context, namespace, pod string) (map[string]string, error) {
	return l.lookUp(ctx, "annotation", namespace, pod)
}

// lookUp returns a pod's metadata of one kind, which is "label" or "annotation".
func (l *PodLookup) lookUp(ctx context.Context, kind, namespace, pod string) (map[string]string, error) {
	// If the scrape has a namespace and a pod of its own, Prometheus puts "exported_" before those of the series.
	family := "kube_pod_" + kind + "s"
	plain := fmt.Sprintf(`%s{namespace=%q,pod=%q,exported_pod=""}`, family, namespace, pod)
	renamed := fmt.Sprintf(`%s{exported_namespace=%q,exported_pod=%q}`, family, namespace, pod)
	series, err := l.query(ctx, plain+" or "+renamed)
	if err != nil {
		return nil, err
	}
	if len(series) == 0 {
		return nil, ErrNoPod
	}

	found := map[string]string{}
	for _, sample := range series {
		for label, value := range sample.Metric {
			if name, isOfKind := strings.CutPrefix(string(label), kind+"_"); isOfKind {
				found[name] = string(value)
			}
		}
	}
	return found, nil
}

type podName struct{ namespace, name string }

// indexAnnotations returns the value of indexAnnotation for every pod that has it.
func (l *PodLookup) indexAnnotations(ctx context.Context) (map[podName]string, error) {
	const label = "annotation_" + indexAnnotation
	series, err := l.query(ctx, `kube_pod_annotations{`+label+`!=""}`)
	if err != nil {
		return nil, err
	}

	annotations := map[podName]string{}
	for _, sample := range series {
		labels := sample.Metric
		pod := podName{
			namespace: string(cmp.Or(labels["exported_namespace"], labels["namespace"])),
			name:      string(cmp.Or(labels["exported_pod"], labels["pod"])),
		}
		annotations[pod] = string(labels[label])
	}
	return annotations, nil
}

func (l *PodLookup) query(ctx context.Context, query string) (model.Vector, error) {
	client, err := api.NewClient(api.Config{
		Address: withScheme(l.Prometheus),
		Client:  cmp.Or(l.Client, http.DefaultClient),
	})
	if err != nil {
		return nil, err
	}

	timeout := l.Timeout
	if timeout <= 0 {
		timeout = time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	value, _, _, err := v1.NewAPI(client).Query(ctx, query, time.Time{})
	series, _ := value.(model.Vector) // An answer of any other type has no series.
	return series, err
}
