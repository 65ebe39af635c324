package pbs

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

var (
	gpuCount = regexp.MustCompile(`:n?gpus=([^:+)]*)`)
	// A chunk of a request starts with how many of it there are, as in "2:ncpus=4:ngpus=1".
	chunkCount = regexp.MustCompile(`^(\d{1,6}):`)
)

// devicesOf returns the GPUs that a job was given or, if the record does not say, asked for.
func devicesOf(attrs attributes) ([]fleet.Device, error) {
	var count int64
	var err error
	switch total := cmp.Or(attrs["resource_list.ngpus"], attrs["resource_list.gpus"]); {
	case gpuCount.MatchString(attrs["exec_vnode"]):
		count, err = countInChunks(attrs["exec_vnode"])
	case attrs["exec_gpus"] != "":
		count, err = countListed(attrs["exec_gpus"])
	case total != "":
		count, err = parseCount(total)
	default:
		count, err = countInChunks(cmp.Or(attrs["resource_list.select"], attrs["resource_list.nodes"]))
	}
	if err != nil || count == 0 {
		return nil, err
	}
	model := cmp.Or(attrs["resource_list.gpu_type"], attrs["resource_list.gpu_model"], attrs["resource_list.gputype"])
	devices := []fleet.Device{{Model: model, Count: fleet.Share(min(count, mostGPUs+1)) * fleet.OneGPU}}
	return devices, fleet.CheckDevices(devices)
}

const mostGPUs = int64(fleet.MaxShare / fleet.OneGPU)

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseUint(text, 10, 20)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a count of GPUs", text)
	}
	return int64(count), nil
}

// countInChunks reads "(g1:ncpus=4:ngpus=2)+(g2:ngpus=2)", or a request such as "2:ncpus=4:ngpus=2".
func countInChunks(list string) (total int64, _ error) {
	for chunk := range strings.SplitSeq(list, "+") {
		match := gpuCount.FindStringSubmatch(":" + chunk)
		if match == nil {
			continue
		}
		count, err := parseCount(match[1])
		if err != nil {
			return 0, err
		}
		if times := chunkCount.FindStringSubmatch(chunk); times != nil {
			repeats, _ := strconv.ParseInt(times[1], 10, 32) // it is all digits
			count *= repeats
		}
		total = min(total+count, mostGPUs+1)
	}
	return total, nil
}

// countListed reads TORQUE's "g1-gpu/0+g1-gpu/2-3".
func countListed(list string) (total int64, _ error) {
	for item := range strings.SplitSeq(list, "+") {
		_, indexes, _ := strings.Cut(item, "/")
		names, err := fleet.ExpandHosts("[" + indexes + "]")
		if err != nil {
			return 0, fmt.Errorf("exec_gpus: %.40q is not a list of GPUs", item)
		}
		if total += int64(len(names)); total > mostGPUs {
			break
		}
	}
	return total, nil
}

// hostsOf makes a host list of "g1/0*4+g2/0*4".
func hostsOf(list string) string {
	var hosts []string
	for item := range strings.SplitSeq(list, "+") {
		if host, _, _ := strings.Cut(item, "/"); host != "" {
			hosts = append(hosts, host)
		}
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ",")
}
