package slurm

import (
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	nodeName   = regexp.MustCompile(`(?im)^[ \t]*NodeName=`)
	nodeField  = regexp.MustCompile(`(?i)(?:^|\s)(NodeName|Gres|CfgTRES|State|Partitions|BootTime|SlurmdStartTime|LastBusyTime)=(\S*)`)
	reasonTime = regexp.MustCompile(`(?i)(?:^|\s)Reason=.*\[[^\[\]]*@([^\[\]]+)\]`)
)

// IsScontrol reports whether text is the output of `scontrol show node`.
func IsScontrol(head []byte) bool { return nodeName.Match(head[:min(len(head), 4<<10)]) }

// ReadScontrol reads `scontrol show node`, with or without --oneliner.
func ReadScontrol(in io.Reader, options *source.Options, out *source.Result) error {
	out.Kind = KindScontrol
	list, clock := newNodeList(out), options.Clock()
	var fields map[string]string
	var firstLine int
	flush := func() error {
		if fields == nil {
			return nil
		}
		return out.Done(firstLine, addScontrolNode(list, clock, fields, firstLine))
	}
	err := stream.Lines(in, out, func(number int, line []byte) error {
		if nodeName.Match(line) {
			if err := flush(); err != nil {
				return err
			}
			fields, firstLine = map[string]string{}, number
		}
		if fields == nil {
			return nil // a title
		}
		text := literal.Text(line)
		for _, match := range nodeField.FindAllStringSubmatch(text, -1) {
			// A reason or a comment, which come last, may hold such words too.
			if key := strings.ToLower(match[1]); fields[key] == "" {
				fields[key] = match[2]
			}
		}
		if match := reasonTime.FindStringSubmatch(text); match != nil {
			fields["since"] = match[1]
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = flush()
	out.ListNodes()
	return err
}

func addScontrolNode(list *nodeList, clock *literal.Clock, fields map[string]string, line int) error {
	if fields["state"] == "" {
		return errors.New("the node has no State, so the file may be cut off")
	}
	facts := nodeFacts{
		line: line, gres: fields["gres"], tres: fields["cfgtres"], state: fields["state"],
		partitions: fleet.SplitList(fields["partitions"]),
	}
	for _, key := range [...]string{"boottime", "slurmdstarttime", "lastbusytime", "since"} {
		moment, _ := clock.Parse([]byte(fields[key])) // these only date the list
		list.out.Mention(moment.Early)
		facts.since = moment.Early
	}
	names, err := fleet.ExpandHosts(fields["nodename"])
	if err != nil {
		return err
	}
	return list.add(names, facts)
}
