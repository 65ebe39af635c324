package lifecycle

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Job is a job that the scheduler has now.
type Job struct {
	// ID is its key in the Manager.
	ID string
	// GPUIndexes are the indexes of the GPUs that it holds. If there are none, they are read from the annotation
	// baidu_com_gpu_idx, in any letter case. That is looked for in Annotations, and then in Prometheus by the pod.
	GPUIndexes     []int
	Annotations    map[string]string
	Namespace, Pod string
}

// Queue has the limits of a queue by resource, in cores, bytes and devices.
type Queue struct {
	Name string
	// Min and Max have resources such as cpu and memory. Scalar has those such as nvidia.com/gpu.
	Min, Max, Scalar map[string]float64
}

// Sources feed the collectors. Any may be nil. The functions are called at each scrape.
type Sources struct {
	Manager *Manager
	// Jobs lists the jobs that exist. An unfinished job of the Manager that is not listed has no series.
	Jobs   func() []Job
	Queues func() []Queue
	Pods   *PodLookup
}

var (
	jobTime = prometheus.NewDesc("pf_metric_job_time", "Microseconds that a job was, or has been, in a status.",
		[]string{"jobID", "status", QueueID, QueueName, UserName, FinishedStatus}, nil)
	jobGPUs = prometheus.NewDesc("pf_metric_job_gpu_info", "1 for each GPU index that a job holds.",
		[]string{"jobID", "id"}, nil)
	queueInfo = prometheus.NewDesc("pf_metric_queue_info", "What a queue may use.",
		[]string{QueueName, "resource", "type"}, nil)
)

// scrape takes the series of one scrape. It drops a repeated series, which would fail the whole scrape.
type scrape struct {
	metrics chan<- prometheus.Metric
	seen    map[string]bool
}

func newScrape(metrics chan<- prometheus.Metric) *scrape {
	return &scrape{metrics: metrics, seen: map[string]bool{}}
}

func (s *scrape) addGauge(family *prometheus.Desc, value float64, labels ...string) {
	for i, text := range labels {
		labels[i] = strings.ToValidUTF8(text, "\uFFFD")
	}
	// The separator cannot occur in UTF-8, and each family has a different number of labels.
	key := strings.Join(labels, "\xff")
	if s.seen[key] {
		return
	}
	s.seen[key] = true
	s.metrics <- prometheus.MustNewConstMetric(family, prometheus.GaugeValue, value, labels...)
}

type jobCollector struct{ Sources }

// NewJobCollector returns the collector of pf_metric_job_time and pf_metric_job_gpu_info.
func NewJobCollector(sources Sources) prometheus.Collector { return jobCollector{sources} }

func (jobCollector) Describe(families chan<- *prometheus.Desc) {
	families <- jobTime
	families <- jobGPUs
}

func (c jobCollector) Collect(metrics chan<- prometheus.Metric) {
	var jobs []Job
	if c.Jobs != nil {
		jobs = c.Jobs()
	}
	s := newScrape(metrics)
	c.collectGPUs(s, jobs)
	if c.Manager != nil {
		c.collectTimes(s, jobs)
	}
}

func (c jobCollector) collectTimes(s *scrape, jobs []Job) {
	isListed := map[string]bool{}
	for _, job := range jobs {
		isListed[job.ID] = true
	}

	now := c.Manager.options.Now()
	for _, t := range c.Manager.Timelines() {
		_, underWay := t.Status()
		hasVanished := underWay && c.Jobs != nil && !isListed[t.Key]
		if hasVanished {
			continue
		}
		for status := DBInserting; status <= Running; status++ {
			if length, known := t.Duration(status, now); known {
				s.addGauge(jobTime, float64(length.Microseconds()), t.Key, status.String(),
					t.Labels[QueueID], t.Labels[QueueName], t.Labels[UserName], t.Labels[FinishedStatus])
			}
		}
	}
}

const indexAnnotation = "baidu_com_gpu_idx"

func (c jobCollector) collectGPUs(s *scrape, jobs []Job) {
	// Prometheus is asked at most once a scrape, and only if some job needs it.
	annotationsOfPods := sync.OnceValue(func() map[podName]string {
		annotations, err := c.Pods.indexAnnotations(context.Background())
		if err != nil {
			s.metrics <- prometheus.NewInvalidMetric(jobGPUs, fmt.Errorf("looking up pods: %w", err))
		}
		return annotations
	})

	for _, job := range jobs {
		indexes := job.statedIndexes()
		if len(indexes) == 0 && job.Pod != "" && c.Pods != nil {
			indexes = parseIndexes(annotationsOfPods()[podName{namespace: job.Namespace, name: job.Pod}])
		}
		for _, index := range indexes {
			s.addGauge(jobGPUs, 1, job.ID, strconv.Itoa(index))
		}
	}
}

// statedIndexes returns the job's GPUIndexes, or else those in its Annotations.
func (job Job) statedIndexes() []int {
	if len(job.GPUIndexes) > 0 {
		return job.GPUIndexes
	}
	var indexes []int
	for name, list := range job.Annotations {
		if strings.EqualFold(name, indexAnnotation) {
			indexes = append(indexes, parseIndexes(list)...)
		}
	}
	return indexes
}

// parseIndexes reads a list such as "0, 1", and leaves out any item that is not an index.
func parseIndexes(list string) []int {
	var indexes []int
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
	s := newScrape(metrics)
	for _, queue := range c.Queues() {
		addLimits := func(kind string, amounts map[string]float64) {
			for resource, amount := range amounts {
				s.addGauge(queueInfo, amount, queue.Name, resource, kind)
			}
		}
		addLimits("minResource", queue.Min)
		addLimits("maxResource", queue.Max)
		addLimits("scalarResource", queue.Scalar)
	}
}
