package slurmstep

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Order is the one in which Slurm numbers a node's GPUs.
type Order int

// Slurm sorts GPUs by their device files, and then by their links. NVML and ROCm give those in the order of the bus.
const (
	UnknownOrder Order = iota
	ByDeviceFile
	ByBus
)

// configFolders are where gres.conf is unless SLURM_CONF says otherwise. The first is for nodes with no files of their own.
var configFolders = []string{"/run/slurm/conf", "/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc"}

func (s *Scanner) order() Order {
	folders := configFolders
	if path := s.Host.Environment(s.slurmd)["SLURM_CONF"]; path != "" {
		folders = []string{filepath.Dir(path)}
	}
	for _, folder := range folders {
		if text, err := os.ReadFile(filepath.Join(s.Host.Root, folder, "gres.conf")); err == nil {
			return orderOf(string(text))
		}
	}
	return UnknownOrder
}

var (
	comment    = regexp.MustCompile(`#.*`)
	autoDetect = regexp.MustCompile(`(?i)\bAutoDetect\s*=\s*"?(\w+)`)
	// Links that are written by hand may give any order.
	linksOrInclude = regexp.MustCompile(`(?im)\bLinks\s*=|^\s*Include\s`)
	nodeName       = regexp.MustCompile(`(?i)\bNodeName\s*=`)
)

// orderOf reads gres.conf. The order is unknown if it is not the same for all nodes.
func orderOf(config string) Order {
	config = comment.ReplaceAllString(config, "")
	orders := map[Order]bool{}
	if linksOrInclude.MatchString(config) {
		orders[UnknownOrder] = true
	}
	var hasDefault, hasUndetectedNodes bool
	for line := range strings.Lines(config) {
		match := autoDetect.FindStringSubmatch(line)
		isOfNodes := nodeName.MatchString(line)
		if match == nil {
			hasUndetectedNodes = hasUndetectedNodes || strings.Contains(strings.ToLower(line), "file")
			continue
		}
		hasDefault = hasDefault || !isOfNodes
		switch strings.ToLower(match[1]) {
		case "nvml", "rsmi":
			orders[ByBus] = true
		case "off", "nvidia":
			orders[ByDeviceFile] = true
		default:
			orders[UnknownOrder] = true
		}
	}
	if hasUndetectedNodes && !hasDefault {
		orders[ByDeviceFile] = true
	}
	if len(orders) != 1 {
		return UnknownOrder
	}
	return slices.Collect(maps.Keys(orders))[0]
}
