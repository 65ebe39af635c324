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

// PodLookup asks a Prometheus what kube-state-metrics says of pods. That has only the labels
// and annotations on its allow-lists, in lower case and with underscores for other
// characters: app.kubernetes.io/name is app_kubernetes_io_name.
type PodLookup struct {
	// Prometheus is its URL.
	Prometheus string
	// Timeout is for each question. Default: a second.
	Timeout time.Duration
	// Client may add credentials.
	Client *http.Client
}

// ErrNoPod says that Prometheus knows no such pod now.
var ErrNoPod = errors.New("lifecycle: Prometheus knows no such pod")

// Labels returns those of a pod.
func (l *PodLookup) Labels(ctx context.Context, namespace, pod string) (map[string]string, error) {
	return l.lookUp(ctx, "label", namespace, pod)
}

// Annotations returns those of a pod.
func (l *PodLookup) Annotations(ctx context.Context, namespace, pod string) (map[string]string, error) {
	return l.lookUp(ctx, "annotation", namespace, pod)
}

func (l *PodLookup) lookUp(ctx context.Context, kind, namespace, pod string) (map[string]string, error) {
	// Prometheus renames the two labels if the scrape has its own.
	series, err := l.query(ctx, fmt.Sprintf(`kube_pod_%[1]ss{namespace=%[2]q,pod=%[3]q,exported_pod=""} or kube_pod_%[1]ss{exported_namespace=%[2]q,exported_pod=%[3]q}`, kind, namespace, pod))
	if err != nil {
		return nil, err
	} else if len(series) == 0 {
		return nil, ErrNoPod
	}
	found := map[string]string{}
	for _, sample := range series {
		for name, value := range sample.Metric {
			if name, fits := strings.CutPrefix(string(name), kind+"_"); fits {
				found[name] = string(value)
			}
		}
	}
	return found, nil
}

// indexes returns the annotation of every pod that has it, by namespace and name. The map is never nil.
func (l *PodLookup) indexes(ctx context.Context) (map[[2]string]string, error) {
	const label = "annotation_" + indexAnnotation
	series, err := l.query(ctx, `kube_pod_annotations{`+label+`!=""}`)
	lists := map[[2]string]string{}
	for _, sample := range series {
		m := sample.Metric
		lists[[2]string{string(cmp.Or(m["exported_namespace"], m["namespace"])), string(cmp.Or(m["exported_pod"], m["pod"]))}] = string(m[label])
	}
	return lists, err
}

func (l *PodLookup) query(ctx context.Context, query string) (model.Vector, error) {
	client, err := api.NewClient(api.Config{Address: withScheme(l.Prometheus), Client: cmp.Or(l.Client, http.DefaultClient)})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(max(l.Timeout, 0), time.Second))
	defer cancel()
	value, _, _, err := v1.NewAPI(client).Query(ctx, query, time.Time{})
	series, _ := value.(model.Vector)
	return series, err
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "http://" + address
}
