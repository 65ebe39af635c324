package store

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// LogSources are whole namespaces, and single pods.
type LogSources struct {
	Namespaces []string
	Pods       []LogPod
}

// LogPod has no namespace if it stands for a job that is no pod.
type LogPod struct{ Namespace, Name string }

// Condition returns SQL that every engine takes, given expressions that are never null and how to quote.
func (s *LogSources) Condition(namespace, pod string, literal func(string) string) string {
	among := func(expression string, names []string) string {
		quoted := make([]string, len(names))
		for i, name := range names {
			quoted[i] = literal(name)
		}
		return expression + " IN (" + strings.Join(quoted, ", ") + ")"
	}
	choices, pods := []string{"1 = 0"}, map[string][]string{}
	if len(s.Namespaces) > 0 {
		choices = append(choices, among(namespace, s.Namespaces))
	}
	for _, p := range s.Pods {
		pods[p.Namespace] = append(pods[p.Namespace], p.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		choices = append(choices, namespace+" = "+literal(name)+" AND "+among(pod, pods[name]))
	}
	return "(" + strings.Join(choices, " OR ") + ")"
}

// LogJob says which lines are a job's.
type LogJob struct {
	Pods []LogPod
	// IDs are those of a job that is no pod. Its lines have one in place of a pod's name, or else name it as a job.
	IDs []string
}

// Condition is as that of LogSources. It also takes how to match the message against a pattern.
func (j *LogJob) Condition(namespace, pod string, literal, matches func(string) string) string {
	choices := []string{(&LogSources{Pods: j.Pods}).Condition(namespace, pod, literal)}
	for _, id := range j.IDs {
		choices = append(choices, pod+" = "+literal(id), pod+" = '' AND "+matches(jobPattern(id)))
	}
	return "(" + strings.Join(choices, " OR ") + ")"
}

// jobPattern matches "job 100", "JobId=100", "StepId=100.0" and "slurm-100.out", but not "step 100" or "job 1000".
func jobPattern(id string) string {
	return `(?i)(^|[^\pL\pN])(job|job_?id|stepid|slurm)["']?[ =:_#-]*["']?` + regexp.QuoteMeta(id) + `($|[^\pL\pN_])`
}
