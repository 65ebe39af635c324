package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Job is one that the scheduler has now.
type Job struct {
	// ID is its key in the Manager.
	ID string
	// GPUIndexes are those that it holds. If there are none, they are read from the annotation
	// baidu_com_gpu_idx, in any letter case: in Annotations, or else in Prometheus by its pod.
	GPUIndexes     []int
	Annotations    map[string]string
	Namespace, Pod string
}

// Queue is what one may use, by resource, in cores, bytes and devices.
type Queue struct {
	Name string
	// Min and Max are of such resources as cpu and memory, and Scalar of such as nvidia.com/gpu.
	Min, Max, Scalar map[string]float64
}

// Sources feed the collectors. Any may be nil. The functions are called at each scrape.
type Sources struct {
	Manager *Manager
	// Jobs lists those that exist. One that it lacks, and that has not finished, has no series.
	Jobs   func() []Job
	Queues func() []Queue
	Pods   *PodLookup
}

var (
	jobTime = prometheus.NewDesc("pf_metric_job_time", "Microseconds that a job was, or has been, in a status.",
		[]string{"jobID", "status", QueueID, QueueName, UserName, FinishedStatus}, nil)
	jobGPUs   = prometheus.NewDesc("pf_metric_job_gpu_info", "1 for each GPU index that a job holds.", []string{"jobID", "id"}, nil)
	queueInfo = prometheus.NewDesc("pf_metric_queue_info", "What a queue may use.", []string{QueueName, "resource", "type"}, nil)
)

// page takes the series of one scrape. A repeat is dropped, since it would fail them all.
type page struct {
	metrics chan<- prometheus.Metric
	seen    map[string]bool
}

func (p *page) add(family *prometheus.Desc, value float64, labels ...string) {
	for i, text := range labels {
		labels[i] = strings.ToValidUTF8(text, "\uFFFD")
	}
	if key := strings.Join(labels, "\xff"); !p.seen[key] {
		p.seen[key] = true
		p.metrics <- prometheus.MustNewConstMetric(family, prometheus.GaugeValue, value, labels...)
	}
}

type jobCollector struct{ Sources }

// NewJobCollector returns the collector of pf_metric_job_time and pf_metric_job_gpu_info.
func NewJobCollector(sources Sources) prometheus.Collector { return jobCollector{sources} }

func (jobCollector) Describe(families chan<- *prometheus.Desc) {
	families <- jobTime
	families <- jobGPUs
}

func (c jobCollector) Collect(metrics chan<- prometheus.Metric) {
	p, listed := &page{metrics, map[string]bool{}}, map[string]bool{}
	var jobs []Job
	if c.Jobs != nil {
		jobs = c.Jobs()
	}
	for _, job := range jobs {
		listed[job.ID] = true
	}
	c.collectGPUs(p, jobs)
	if c.Manager == nil {
		return
	}
	now := c.Manager.options.Now()
	for _, t := range c.Manager.Timelines() {
		if _, underWay := t.Status(); underWay && c.Jobs != nil && !listed[t.Key] {
			continue
		}
		for status := DBInserting; status <= Running; status++ {
			if d, known := t.Duration(status, now); known {
				p.add(jobTime, float64(d.Microseconds()), t.Key, status.String(), t.Labels[QueueID], t.Labels[QueueName], t.Labels[UserName], t.Labels[FinishedStatus])
			}
		}
	}
}

const indexAnnotation = "baidu_com_gpu_idx"

func (c jobCollector) collectGPUs(p *page, jobs []Job) {
	var known map[[2]string]string // asked for once a scrape, and only if it is needed
	for _, job := range jobs {
		indexes := job.GPUIndexes
		for name, list := range job.Annotations {
			if len(job.GPUIndexes) == 0 && strings.EqualFold(name, indexAnnotation) {
				indexes = append(slices.Clip(indexes), parseIndexes(list)...)
			}
		}
		if len(indexes) == 0 && job.Pod != "" && c.Pods != nil {
			if known == nil {
				var err error
				if known, err = c.Pods.indexes(context.Background()); err != nil {
					p.metrics <- prometheus.NewInvalidMetric(jobGPUs, fmt.Errorf("looking up pods: %w", err))
				}
			}
			indexes = parseIndexes(known[[2]string{job.Namespace, job.Pod}])
		}
		for _, index := range indexes {
			p.add(jobGPUs, 1, job.ID, strconv.Itoa(index))
		}
	}
}

// parseIndexes leaves out what is no index.
func parseIndexes(list string) (indexes []int) {
	for item := range strings.SplitSeq(list, ",") {
		if index, err := strconv.ParseUint(strings.TrimSpace(item), 10, 16); err == nil {
			indexes = append(indexes, int(index))
		}
	}
	return indexes
}

type queueCollector struct{ Sources }

// NewQueueCollector returns the collector of pf_metric_queue_info.
func NewQueueCollector(sources Sources) prometheus.Collector { return queueCollector{sources} }

func (queueCollector) Describe(families chan<- *prometheus.Desc) { families <- queueInfo }

func (c queueCollector) Collect(metrics chan<- prometheus.Metric) {
	if c.Queues == nil {
		return
	}
	p := &page{metrics, map[string]bool{}}
	for _, queue := range c.Queues() {
		for kind, amounts := range map[string]map[string]float64{"minResource": queue.Min, "maxResource": queue.Max, "scalarResource": queue.Scalar} {
			for resource, amount := range amounts {
				p.add(queueInfo, amount, queue.Name, resource, kind)
			}
		}
	}
}
