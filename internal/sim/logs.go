package sim

import (
	"fmt"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// lastLogDelay is how long after a job's end the line comes that says why it died.
const lastLogDelay = 2 * fleet.Second

// lastLogLines are what a job with each trouble writes when it dies.
var lastLogLines = map[trouble]string{
	crashLoop:     "torch.OutOfMemoryError: CUDA out of memory",
	ownFault:      "RuntimeError: CUDA error: an illegal memory access was encountered",
	hardwareFault: "RuntimeError: CUDA error: unspecified launch failure",
	hang:          "the time limit is reached",
	idle:          "the time limit is reached",
}

// logsOf returns the lines that some attempts log in a span, as Influx lines.
func logsOf(attempts []*attempt, span fleet.Span) []byte {
	var out []byte
	for _, a := range attempts {
		if a.start < span.To {
			out = a.appendLogs(out, span)
		}
	}
	return out
}

// appendLogs files each line under the attempt's account, and under its job's id or each pod's name.
func (a *attempt) appendLogs(out []byte, span fleet.Span) []byte {
	pods := []string{strconv.Itoa(a.job)}
	if a.pool.hasPods {
		pods = a.podNames()
	}
	write := func(at fleet.Time, stream, message string) {
		if !span.Contains(at) {
			return
		}
		for _, pod := range pods {
			out = fmt.Appendf(out, "%s,component=job,container=main,namespace=%s,pod=%s stream=%q,message=%q %d\n",
				sample.LogTable, a.team.name, pod, stream, "[simulated] "+message, at)
		}
	}

	write(a.running, "stdout", fmt.Sprintf("%s starts on %s GPUs", a.name, a.requested))
	for number := int64(checkpointEvery - 1); number < a.steps.count; number += checkpointEvery {
		loss := 1.6 + 40/float64(number+10)
		write(a.endOfStep(number), "stdout", fmt.Sprintf("step %d: loss %.3f, checkpoint saved", number, loss))
	}
	if message, ok := lastLogLines[a.trouble]; ok {
		write(a.end.Add(lastLogDelay), "stderr", message)
	}
	return out
}
