// Package kernellog finds NVIDIA's faults in the kernel's log, as /dev/kmsg, dmesg, journalctl and syslog print it.
//
// A parser recognises the messages (parser.go) and their times (times.go). [Read] applies it to a file, whose faults
// [Faults] turns into records, and a [Follower] applies it to the running kernel's log.
package kernellog

import (
	"bytes"
	"regexp"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind is the kind of file that this package reads.
const Kind = "kernel-log"

// kernelLine matches the start of a line of the kernel's log.
var kernelLine = regexp.MustCompile(`(?m)^(` +
	`\d+,\d+,\d+,[^;\s]*;` + // /dev/kmsg
	`|(<\d+>)?\[ *\d+\.\d{6}\] ` + // dmesg
	`|\[[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d [\d:]{8} \d{4}\] ` + // dmesg -T
	`|.{15,40} \S+ kernel: ` + // journalctl and syslog
	`|NVRM: )`) // dmesg -t

// Is reports whether a file is a kernel log: most of its first lines are the kernel's, or it has a message of NVIDIA's
// driver. top is the file's first few kilobytes, and head is a longer part of its start.
func Is(head, top []byte) bool {
	top = []byte(withoutFormatting(string(top)))
	if xidLine.Match(top) {
		return true
	}
	kernelLines := len(kernelLine.FindAllIndex(top, -1))
	if kernelLines == 0 {
		return false
	}
	isMostOfTop := 2*kernelLines > bytes.Count(top, []byte("\n"))
	return isMostOfTop || bytes.Contains(head, []byte("NVRM: "))
}

// Read lists the faults in a file. Each line that is not blank counts as a record.
func Read(text *stream.Text, zone *time.Location, out *source.Result) error {
	out.Kind = Kind
	p := parser{zone: zone}
	return stream.Lines(text, out, func(number int, line []byte) error {
		fault := p.parseLine(number, string(literal.UTF8(line)))
		if fault == nil && isBrokenXid(line) {
			out.Problem(number, "this Xid message is cut off, or has no address or code")
			return nil
		}
		if len(bytes.TrimSpace(line)) > 0 {
			out.Report.Records++
		}
		if fault != nil {
			listFault(out, number, fault)
		}
		return nil
	})
}

// isBrokenXid reports whether a line that gave no fault should have given one.
func isBrokenXid(line []byte) bool {
	return bytes.Contains(line, []byte("Xid (")) && !switchDetail.MatchString(withoutFormatting(string(line)))
}

func listFault(out *source.Result, line int, fault *device.Fault) {
	if len(out.Report.Faults) == source.MaxListed {
		out.Remark(line, "only the first 10,000 faults are listed")
		return
	}
	out.Report.Faults = append(out.Report.Faults, *fault)
	if fault.Time != nil {
		out.Mention(fleet.At(*fault.Time))
	}
}
