package slurm

import (
	"context"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	qosColumns     = []string{"Name", "GrpTRES", "MaxTRESPU", "MaxTRESPA", "MaxTRES", "MaxWall", "MaxJobsPU"}
	partitionField = regexp.MustCompile(`(?:^| )(PartitionName|QoS|MaxTime|State|TRES)=(\S*)`)
)

// readLimits reports the quotas and limits of each QoS and each partition.
func (p *poller) readLimits(ctx context.Context) error {
	qosLevels, err := p.readQoSLevels(ctx)
	if err != nil {
		return err
	}
	partitions, err := p.readPartitions(ctx, qosLevels)
	if err != nil {
		return err
	}
	p.log.PutQueues(fleet.QueueQoS, qosLevels)
	p.log.PutQueues("partition", partitions)
	return nil
}

func (p *poller) readQoSLevels(ctx context.Context) (map[string]fleet.QueueEvent, error) {
	format := "format=" + strings.Join(qosColumns, ",")
	out, err := p.run(ctx, "sacctmgr", "--noheader", "--parsable", "show", "qos", format)
	if err != nil {
		return nil, err
	}
	rows, err := splitRows("sacctmgr", out, "|", qosColumns)
	if err != nil {
		return nil, err
	}
	levels := map[string]fleet.QueueEvent{}
	for _, row := range rows {
		levels[row["Name"]] = fleet.QueueEvent{
			Quota: gpusIn(row["GrpTRES"]),
			Max:   amountsIn(row["GrpTRES"]),
			Limits: withoutUnlimited(map[string]string{
				"gpus_per_user":    gpusIn(row["MaxTRESPU"]),
				"gpus_per_account": gpusIn(row["MaxTRESPA"]),
				"gpus_per_job":     gpusIn(row["MaxTRES"]),
				"time":             row["MaxWall"],
				"jobs_per_user":    row["MaxJobsPU"],
			}),
		}
	}
	return levels, nil
}

func (p *poller) readPartitions(
	ctx context.Context, qosLevels map[string]fleet.QueueEvent,
) (map[string]fleet.QueueEvent, error) {
	out, err := p.run(ctx, "scontrol", "--all", "--oneliner", "show", "partition")
	if err != nil {
		return nil, err
	}
	partitions := map[string]fleet.QueueEvent{}
	for line := range strings.Lines(string(out)) {
		row := fields{}
		for _, match := range partitionField.FindAllStringSubmatch(line, -1) {
			row[match[1]] = match[2]
		}
		if name := row["PartitionName"]; name != "" {
			partitions[name] = partitionOf(row, qosLevels[row["QoS"]])
		}
	}
	return partitions, nil
}

// partitionOf limits a partition to the resources of its nodes, or to those of its own QoS where that allows less.
func partitionOf(row fields, qos fleet.QueueEvent) fleet.QueueEvent {
	partition := fleet.QueueEvent{
		State:  row["State"],
		Max:    amountsIn(row["TRES"]),
		Limits: withoutUnlimited(map[string]string{"time": row["MaxTime"]}),
	}
	maps.Copy(partition.Limits, qos.Limits)
	for name, allowed := range qos.Max {
		installed, ok := partition.Max[name]
		if !ok || isLess(allowed, installed) {
			partition.Max[name] = allowed
		}
	}
	partition.Quota = partition.Max["gres/gpu"]
	return partition
}

// isLess compares two whole numbers that have no leading zeros.
func isLess(a, b string) bool {
	if len(a) != len(b) {
		return len(a) < len(b)
	}
	return a < b
}

func withoutUnlimited(limits map[string]string) map[string]string {
	maps.DeleteFunc(limits, func(_, value string) bool {
		return literal.Absent([]byte(value)) || isUnlimited([]byte(value))
	})
	return limits
}

func gpusIn(list string) string { return amountsIn(list)["gres/gpu"] }

// amountsIn reads a TRES list as whole numbers, with memory in bytes. It leaves out an amount that is unreadable or
// impossibly large.
func amountsIn(list string) map[string]string {
	const maxAmount = 1<<62 - 1
	amounts := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if name == "mem" {
			name = "memory"
		}
		if strings.ContainsAny(text, "KMGTP") {
			text += "iB" // Slurm's suffixes are powers of 1,024
		}
		amount, err := humanize.ParseBytes(text)
		tooManyGPUs := name == "gres/gpu" && amount > uint64(maxCount)
		if err == nil && amount <= maxAmount && !tooManyGPUs {
			amounts[name] = strconv.FormatUint(amount, 10)
		}
	}
	return amounts
}
