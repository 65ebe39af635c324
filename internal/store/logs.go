package store

import "time"

// LogSearch finds log lines.
type LogSearch struct {
	// Words must all be in the message, as whole words in any letter case. A word that ends with *
	// matches any word that starts with it.
	Words []string
	// Equal gives required values for the columns component, container, namespace, pod and stream.
	Equal map[string]string
	// From and To bound the lines' times, unless they are zero.
	From, To time.Time
	// Only, if it is not nil, limits the search to some namespaces and pods.
	Only *LogSources
	// Job, if it is not nil, limits the search to one job's lines.
	Job *LogJob
	// Skip is how many of the latest lines to leave out.
	Skip int
	// After, if it is not nil, is the Next of an earlier LogPage. The search then returns the first
	// lines that were stored since, in the order of storing. Otherwise it returns the latest lines.
	After *int64
	Limit int
}

// LogPage is the answer to a LogSearch. Its JSON is public.
type LogPage struct {
	Lines []LogLine `json:"lines"`
	Next  int64     `json:"next,string" doc:"Pass as after to get the lines that are stored from now on."`
	// The server fills in the fields below, not the store.
	Earlier     *string `json:"earlier" doc:"Pass as before to get the lines before these. Null if there are none."`
	PodsLeftOut int     `json:"pods_left_out,omitempty" doc:"With tails, the job's pods beyond the first 16."`
}

// LogLine is a row of the log table.
type LogLine struct {
	Time      time.Time `json:"time"`
	Component *string   `json:"component"`
	Container *string   `json:"container"`
	Namespace *string   `json:"namespace"`
	Pod       *string   `json:"pod"`
	Stream    *string   `json:"stream"`
	Message   *string   `json:"message"`
}

// LogSources is a set of whole namespaces and single pods.
type LogSources struct {
	Namespaces []string
	Pods       []LogPod
}

// LogPod names a pod. For a job outside Kubernetes, Namespace is empty and Name is the job's id.
type LogPod struct{ Namespace, Name string }

// LogJob says which lines belong to a job.
type LogJob struct {
	Pods []LogPod
	// IDs are the ids of a job outside Kubernetes. A line belongs to the job if its pod is one of
	// them, or if it has no pod and its message mentions one as a job, as in "JobId=100".
	IDs []string
}
