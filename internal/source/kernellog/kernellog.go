// Package kernellog finds NVIDIA's faults in the kernel's log, as /dev/kmsg, dmesg,
// journalctl and syslog print it.
package kernellog

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Kind names such a file.
const Kind = "kernel-log"

const address = `(?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)`

var (
	xidLine  = regexp.MustCompile(`\b(S?)Xid \(` + address + `[^)]*\): (\d{1,9})\b,?(?: pid='?(\d+))?`)
	uuidLine = regexp.MustCompile(`NVRM: GPU at ` + address + `: (GPU-[0-9a-fA-F-]+)`)
	gpuNamed = regexp.MustCompile(`NVRM: (?:The NVIDIA )?GPU (?:at )?` + address)
	// An SXid is up to three lines: what happened, its severity, and the switch's registers.
	switchDetail = regexp.MustCompile(`\bSXid \([^)]*\): \d+, +(?:Severity (\d+)|Data \{)`)
	kernelLine   = regexp.MustCompile(`(?m)^(\d+,\d+,\d+,[^;\s]*;|(<\d+>)?\[ *\d+\.\d{6}\] |\[[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d [\d:]{8} \d{4}\] |.{15,40} \S+ kernel: |NVRM: )`)
)

// Is reports whether head is a kernel log: a fault is in it, or most of its first
// lines are the kernel's.
func Is(head, top []byte) bool {
	top = []byte(plain(string(top)))
	found := len(kernelLine.FindAllIndex(top, -1))
	return found > 0 && 2*found > bytes.Count(top, []byte("\n")) || xidLine.Match(top) || found > 0 && bytes.Contains(head, []byte("NVRM: "))
}

// Parser takes a log line by line. The zero Parser reads dates in UTC.
type Parser struct {
	Zone *time.Location

	uuids map[string]string
	// lost has the GPUs whose loss is reported, which the driver says in several ways.
	lost map[string]bool
	// named is the start of a message that may go on in the next lines.
	named *device.Fault
	// wasFatal says of each switch and code whether its last report was fatal.
	wasFatal map[string]bool
}

var colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// plain undoes what a terminal or a web page does to a log.
func plain(text string) string {
	return strings.ReplaceAll(colour.ReplaceAllString(text, ""), "\u00a0", " ")
}

// Line returns the fault that a line reports, or nil.
func (p *Parser) Line(number int, line string) *device.Fault {
	if !strings.Contains(line, "Xid") && !strings.Contains(line, "NVRM") {
		return nil
	}
	if line = plain(line); !strings.Contains(line, "Xid (") && !strings.Contains(line, "NVRM: ") {
		return nil
	}
	if p.uuids == nil {
		p.uuids = map[string]string{}
		p.lost = map[string]bool{}
		p.wasFatal = map[string]bool{}
	}
	if parts := xidLine.FindStringSubmatch(line); parts != nil {
		return p.xid(number, line, parts)
	}
	if parts := uuidLine.FindStringSubmatch(line); parts != nil && len(p.uuids) < source.MaxListed {
		p.uuids[*device.PCI(parts[1])] = parts[2]
		delete(p.lost, *device.PCI(parts[1])) // it is said once each time the driver starts
	} else if parts := gpuNamed.FindStringSubmatch(line); parts != nil {
		p.named = p.fault("lost", number, line, parts[1])
	}
	const messageLines = 3
	if f := p.named; f != nil && number < f.Line+messageLines && strings.Contains(line, "fallen off the bus") && p.markLost(*f.PCI) {
		if f.Advice, p.named = device.LostGPU, nil; number > f.Line {
			f.Message += " … " + messageOf(line)
		}
		return f
	}
	return nil
}

func (p *Parser) markLost(pci string) (isNews bool) {
	if isNews = !p.lost[pci]; len(p.lost) < source.MaxListed {
		p.lost[pci] = true
	}
	return isNews
}

func (p *Parser) xid(number int, line string, parts []string) *device.Fault {
	f := p.fault("xid", number, line, parts[2])
	f.PID = device.Count(parts[4])
	code := device.Count(parts[3])
	if parts[1] == "S" {
		f.Kind = "sxid"
		f.SXid = code
		f.PCI = new(strings.ToLower(parts[2]))
		return p.sxid(f, line)
	}
	f.Xid = code
	f.Advice = device.XidAdvice(*code, line)
	if *code == fleet.XidLost {
		p.markLost(*f.PCI)
	}
	return f
}

// sxid returns nil for the further lines of a report that is not fatal, and for data of no known report.
// Those of a fatal one are kept, since the board's maker asks for them.
func (p *Parser) sxid(f *device.Fault, line string) *device.Fault {
	report := fmt.Sprint(*f.PCI, " ", *f.SXid)
	fatal, begun := p.wasFatal[report]
	detail := switchDetail.FindStringSubmatch(line)
	switch {
	case detail == nil:
		fatal = !device.SaysNonFatal(line)
	case detail[1] != "" && !begun: // the log has lost the first line
		fatal = detail[1] != "0"
	case !fatal || detail[1] == "0":
		return nil
	}
	if begun || len(p.wasFatal) < source.MaxListed {
		p.wasFatal[report] = fatal
	}
	f.Advice = device.SwitchAdvice(!fatal)
	return f
}

var messageStart = regexp.MustCompile(`NVRM: |nvidia-nvswitch|S?Xid \(`)

func messageOf(line string) string {
	message := strings.TrimSpace(line[messageStart.FindStringIndex(line)[0]:])
	return strings.ToValidUTF8(message[:min(len(message), 500)], "")
}

var (
	kmsgTime   = regexp.MustCompile(`^\d+,\d+,(\d+),`)
	uptime     = regexp.MustCompile(`\[ *(\d+\.\d+)\]`)
	humanTime  = regexp.MustCompile(`\[([A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d [\d:]{8} \d{4})\]`)
	formalTime = regexp.MustCompile(`^\s*(\d{4}-\d\d-\d\d[T ][\d:]{8}(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?)`)
)

// fault reads what any line says. A date with no year, as syslog's, is no time.
func (p *Parser) fault(kind string, number int, line, pci string) *device.Fault {
	f := &device.Fault{Kind: kind, Line: number, PCI: device.PCI(pci), Message: messageOf(line)}
	f.UUID = device.Text(p.uuids[*f.PCI])
	prefix, zone := line[:messageStart.FindStringIndex(line)[0]], cmp.Or(p.Zone, time.UTC)
	for pattern, perSecond := range map[*regexp.Regexp]float64{kmsgTime: 1e6, uptime: 1} {
		if parts := pattern.FindStringSubmatch(prefix); parts != nil && len(parts[1]) < 20 {
			ticks, _ := strconv.ParseFloat(parts[1], 64) // the pattern has checked it
			f.Uptime = new(ticks / perSecond)
		}
	}
	if parts := humanTime.FindStringSubmatch(prefix); parts != nil {
		if at, err := time.ParseInLocation(time.ANSIC, parts[1], zone); err == nil {
			f.Time = &at
		}
	} else if parts := formalTime.FindStringSubmatch(prefix); parts != nil {
		if at, err := literal.ParseTime(strings.Replace(parts[1], ",", ".", 1), zone, 0); err == nil {
			f.Time = new(at.In(zone))
		}
	}
	return f
}

// Read lists the faults of a file. Each line of it is a record.
func Read(text *stream.Text, zone *time.Location, out *source.Result) error {
	out.Kind = Kind
	parser := Parser{Zone: zone}
	return stream.Lines(text, out, func(number int, line []byte) error {
		if len(bytes.TrimSpace(line)) > 0 {
			out.Report.Records++
		}
		fault := parser.Line(number, string(literal.UTF8(line)))
		switch {
		case fault == nil && bytes.Contains(line, []byte("Xid (")) && !switchDetail.MatchString(plain(string(line))):
			out.Report.Records--
			out.Problem(number, "this Xid message is cut off, or has no address or code")
		case fault == nil:
		case len(out.Report.Faults) == source.MaxListed:
			out.Remark(number, "only the first 10,000 faults are listed")
		default:
			if out.Report.Faults = append(out.Report.Faults, *fault); fault.Time != nil {
				out.Mention(fleet.At(*fault.Time))
			}
		}
		return nil
	})
}
