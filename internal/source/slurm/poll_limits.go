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

func (p *poller) readLimits(ctx context.Context) error {
	out, err := p.run(ctx, "sacctmgr", "--noheader", "--parsable", "show", "qos", "format="+strings.Join(qosColumns, ","))
	if err != nil {
		return err
	}
	rows, err := splitRows("sacctmgr", out, "|", qosColumns)
	if err != nil {
		return err
	}
	if out, err = p.run(ctx, "scontrol", "--all", "--oneliner", "show", "partition"); err != nil {
		return err
	}
	levels, partitions := map[string]fleet.QueueEvent{}, map[string]fleet.QueueEvent{}
	for _, row := range rows {
		levels[row["Name"]] = fleet.QueueEvent{Quota: gpusIn(row["GrpTRES"]), Max: amountsIn(row["GrpTRES"]), Limits: limits(map[string]string{
			"gpus_per_user": gpusIn(row["MaxTRESPU"]), "gpus_per_account": gpusIn(row["MaxTRESPA"]), "gpus_per_job": gpusIn(row["MaxTRES"]),
			"time": row["MaxWall"], "jobs_per_user": row["MaxJobsPU"],
		})}
	}
	for line := range strings.Lines(string(out)) {
		fields := map[string]string{}
		for _, match := range partitionField.FindAllStringSubmatch(line, -1) {
			fields[match[1]] = match[2]
		}
		if name := fields["PartitionName"]; name != "" {
			partitions[name] = partitionOf(fields, levels[fields["QoS"]])
		}
	}
	p.log.PutQueues(fleet.QueueQoS, levels)
	p.log.PutQueues("partition", partitions)
	return nil
}

// partitionOf limits a partition to its nodes' resources, and to those of its own QoS.
func partitionOf(fields map[string]string, qos fleet.QueueEvent) fleet.QueueEvent {
	q := fleet.QueueEvent{State: fields["State"], Max: amountsIn(fields["TRES"]), Limits: limits(map[string]string{"time": fields["MaxTime"]})}
	maps.Copy(q.Limits, qos.Limits)
	for name, amount := range qos.Max {
		if own := q.Max[name]; own == "" || len(amount) < len(own) || len(amount) == len(own) && amount < own {
			q.Max[name] = amount
		}
	}
	q.Quota = q.Max["gres/gpu"]
	return q
}

func limits(all map[string]string) map[string]string {
	maps.DeleteFunc(all, func(_, value string) bool { return literal.Absent([]byte(value)) || isUnlimited([]byte(value)) })
	return all
}

func gpusIn(list string) string { return amountsIn(list)["gres/gpu"] }

// amountsIn reads a TRES list as whole numbers, with memory in bytes.
func amountsIn(list string) map[string]string {
	amounts := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if name == "mem" {
			name = "memory"
		}
		if strings.ContainsAny(text, "KMGTP") {
			text += "iB"
		}
		if n, err := humanize.ParseBytes(text); err == nil && n < 1<<62 && (name != "gres/gpu" || n <= uint64(maxCount)) {
			amounts[name] = strconv.FormatUint(n, 10)
		}
	}
	return amounts
}
