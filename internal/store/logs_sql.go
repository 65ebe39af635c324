package store

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// LogSQL builds the conditions of a log search that are alike in every engine. Its fields hold the
// parts that differ.
type LogSQL struct {
	// Namespace and Pod are expressions for those columns that give '' instead of null.
	Namespace, Pod string
	// Literal quotes text.
	Literal func(text string) string
	// Matches returns the condition that the message matches a regular expression.
	Matches func(pattern string) string
}

// Filters returns the conditions for a search's Only and Job.
func (l LogSQL) Filters(search LogSearch) []string {
	var conditions []string
	if search.Only != nil {
		conditions = append(conditions, l.fromSources(*search.Only))
	}
	if search.Job != nil {
		conditions = append(conditions, l.fromJob(*search.Job))
	}
	return conditions
}

func (l LogSQL) fromSources(sources LogSources) string {
	alternatives := []string{"1 = 0"} // An empty set of sources matches nothing.
	if len(sources.Namespaces) > 0 {
		alternatives = append(alternatives, l.isOneOf(l.Namespace, sources.Namespaces))
	}
	podsByNamespace := map[string][]string{}
	for _, pod := range sources.Pods {
		podsByNamespace[pod.Namespace] = append(podsByNamespace[pod.Namespace], pod.Name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(podsByNamespace)) {
		inNamespace := l.Namespace + " = " + l.Literal(namespace)
		alternatives = append(alternatives, inNamespace+" AND "+l.isOneOf(l.Pod, podsByNamespace[namespace]))
	}
	return anyOf(alternatives)
}

func (l LogSQL) fromJob(job LogJob) string {
	alternatives := []string{l.fromSources(LogSources{Pods: job.Pods})}
	for _, id := range job.IDs {
		labelled := l.Pod + " = " + l.Literal(id)
		mentioned := l.Pod + " = '' AND " + l.Matches(jobPattern(id))
		alternatives = append(alternatives, labelled, mentioned)
	}
	return anyOf(alternatives)
}

func (l LogSQL) isOneOf(expression string, values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = l.Literal(value)
	}
	return expression + " IN (" + strings.Join(quoted, ", ") + ")"
}

func anyOf(conditions []string) string { return "(" + strings.Join(conditions, " OR ") + ")" }

// jobPattern returns a regular expression for the mention of a job. For the id 100, it matches
// "job 100", "JobId=100", "StepId=100.0" and "slurm-100.out", but not "step 100" or "job 1000".
func jobPattern(id string) string {
	const (
		keyword   = `(?i)(^|[^\pL\pN])(job|job_?id|stepid|slurm)`
		separator = `["']?[ =:_#-]*["']?`
		end       = `($|[^\pL\pN_])`
	)
	return keyword + separator + regexp.QuoteMeta(id) + end
}

// WordPattern returns a regular expression that matches a word in any letter case, but not as part
// of a longer word. A trailing * lets the word continue. Scripts that put no spaces between words,
// such as Chinese, match anywhere.
func WordPattern(word string) string {
	const boundary = `[^\pL\pN]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]`
	stem, isPrefix := strings.CutSuffix(word, "*")
	first, _ := utf8.DecodeRuneInString(stem)
	last, _ := utf8.DecodeLastRuneInString(stem)

	pattern := regexp.QuoteMeta(stem)
	if needsWordBoundary(first) {
		pattern = "(^|" + boundary + ")" + pattern
	}
	if needsWordBoundary(last) && !isPrefix {
		pattern += "($|" + boundary + ")"
	}
	return "(?i)" + pattern
}

func needsWordBoundary(r rune) bool {
	if unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai) {
		return false
	}
	return unicode.IsLetter(r) || unicode.IsDigit(r)
}
