package kernellog

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// pciAddress captures an address such as 0000:3b:00.0.
const pciAddress = `(?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)`

var (
	// xidLine matches a fault of a GPU (Xid) or of an NVSwitch (SXid). It captures the S, the address, the code and
	// the PID.
	xidLine = regexp.MustCompile(`\b(S?)Xid \(` + pciAddress + `[^)]*\): (\d{1,9})\b,?(?: pid='?(\d+))?`)
	// uuidLine matches the message in which the driver gives the UUID of the GPU at an address.
	uuidLine = regexp.MustCompile(`NVRM: GPU at ` + pciAddress + `: (GPU-[0-9a-fA-F-]+)`)
	// gpuLine matches the start of any message about one GPU.
	gpuLine = regexp.MustCompile(`NVRM: (?:The NVIDIA )?GPU (?:at )?` + pciAddress)
	// switchDetail matches the later lines of an SXid report, which has up to three: what happened, its severity,
	// and the switch's registers.
	switchDetail = regexp.MustCompile(`\bSXid \([^)]*\): \d+, +(?:Severity (\d+)|Data \{)`)
	// messageStart matches where the message begins, after a line's time and host.
	messageStart = regexp.MustCompile(`NVRM: |nvidia-nvswitch|S?Xid \(`)
	colourCode   = regexp.MustCompile(`\x1b\[[0-9;]*m`)
)

// parser finds faults in a log, line by line. The zero value is ready to use, and reads dates in UTC. Its maps
// stop growing at source.MaxListed entries.
type parser struct {
	zone *time.Location

	// uuids has the UUID of the GPU at each address.
	uuids map[string]string
	// lost has the addresses of the GPUs whose loss has been reported. The driver reports one loss in several ways.
	lost map[string]bool
	// unfinished is the fault that the last message about a GPU will be, if its next lines say that the GPU is lost.
	unfinished *device.Fault
	// wasFatal says whether the last SXid report of each switch and code was fatal.
	wasFatal map[switchCode]bool
}

type switchCode struct {
	pci  string
	code int
}

// withoutFormatting removes a terminal's colours, and the no-break spaces of a web page.
func withoutFormatting(text string) string {
	return strings.ReplaceAll(colourCode.ReplaceAllString(text, ""), "\u00a0", " ")
}

// parseLine returns the fault that a line reports, or nil.
func (p *parser) parseLine(number int, line string) *device.Fault {
	// This first test is cheap, and rules out nearly every line.
	if !strings.Contains(line, "Xid") && !strings.Contains(line, "NVRM") {
		return nil
	}
	line = withoutFormatting(line)
	if !strings.Contains(line, "Xid (") && !strings.Contains(line, "NVRM: ") {
		return nil
	}
	if p.uuids == nil {
		p.uuids = map[string]string{}
		p.lost = map[string]bool{}
		p.wasFatal = map[switchCode]bool{}
	}
	if match := xidLine.FindStringSubmatch(line); match != nil {
		return p.parseXid(number, line, match)
	}
	p.noteGPU(number, line)
	return p.parseLoss(number, line)
}

// noteGPU remembers which GPU a line is about, if it names one.
func (p *parser) noteGPU(number int, line string) {
	if match := uuidLine.FindStringSubmatch(line); match != nil && len(p.uuids) < source.MaxListed {
		pci := *device.ParsePCI(match[1])
		p.uuids[pci] = match[2]
		delete(p.lost, pci) // The driver gives the UUID once each time that it starts, so the GPU is back.
		return
	}
	if match := gpuLine.FindStringSubmatch(line); match != nil {
		p.unfinished = p.newFault(fleet.FaultLost, number, line, match[1])
	}
}

// parseLoss returns a fault if a line says that the GPU which was just named has fallen off the bus.
func (p *parser) parseLoss(number int, line string) *device.Fault {
	const maxMessageLines = 3
	fault := p.unfinished
	if fault == nil || number >= fault.Line+maxMessageLines || !strings.Contains(line, "fallen off the bus") {
		return nil
	}
	if p.lost[*fault.PCI] {
		return nil
	}
	p.markLost(*fault.PCI)
	p.unfinished = nil
	fault.Advice = device.LostGPU
	if number > fault.Line {
		fault.Message += " … " + messageOf(line)
	}
	return fault
}

func (p *parser) markLost(pci string) {
	if len(p.lost) < source.MaxListed {
		p.lost[pci] = true
	}
}

// parseXid reads a line, given its match of xidLine.
func (p *parser) parseXid(number int, line string, match []string) *device.Fault {
	isSwitch := match[1] == "S"
	address := match[2]
	code := device.ParseCount(match[3])
	fault := p.newFault(fleet.FaultXid, number, line, address)
	fault.PID = device.ParseCount(match[4])
	if isSwitch {
		fault.Kind = fleet.FaultSXid
		fault.SXid = code
		fault.PCI = new(strings.ToLower(address))
		return p.classifySXid(fault, line)
	}
	fault.Xid = code
	fault.Advice = device.XidAdvice(*code, line)
	if *code == fleet.XidLost {
		p.markLost(*fault.PCI)
	}
	return fault
}

// classifySXid gives the fault of a switch its advice. It returns nil for the later lines of a report that is not
// fatal, and for registers that belong to no known report. The later lines of a fatal report are kept, because the
// board's maker asks for them.
func (p *parser) classifySXid(fault *device.Fault, line string) *device.Fault {
	const harmlessSeverity = "0"
	key := switchCode{pci: *fault.PCI, code: *fault.SXid}
	isFatal, isKnown := p.wasFatal[key]
	detail := switchDetail.FindStringSubmatch(line)
	isFirstLine := detail == nil
	severity := ""
	if !isFirstLine {
		severity = detail[1]
	}
	switch {
	case isFirstLine:
		isFatal = !device.SaysNonFatal(line)
	case severity != "" && !isKnown: // The log has lost the report's first line.
		isFatal = severity != harmlessSeverity
	case !isFatal || severity == harmlessSeverity:
		return nil
	}
	if isKnown || len(p.wasFatal) < source.MaxListed {
		p.wasFatal[key] = isFatal
	}
	fault.Advice = device.SwitchAdvice(!isFatal)
	return fault
}

// newFault returns a fault with what every kind of message has: its device, its text and its time.
func (p *parser) newFault(kind string, number int, line, address string) *device.Fault {
	pci := device.ParsePCI(address)
	prefix := line[:messageStart.FindStringIndex(line)[0]]
	return &device.Fault{
		Kind:    kind,
		Line:    number,
		PCI:     pci,
		UUID:    device.ParseText(p.uuids[*pci]),
		Message: messageOf(line),
		Uptime:  parseUptime(prefix),
		Time:    parseDate(prefix, cmp.Or(p.zone, time.UTC)),
	}
}

// messageOf returns a line's message, without its time and host.
func messageOf(line string) string {
	const maxBytes = 500
	message := strings.TrimSpace(line[messageStart.FindStringIndex(line)[0]:])
	return strings.ToValidUTF8(message[:min(len(message), maxBytes)], "")
}
