package slurmstep

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Order is the order in which Slurm numbers a node's GPUs.
type Order int

// Slurm sorts GPUs by their device files, and then by their links if it has any. NVML and ROCm give it the links in
// the order of the PCI bus.
const (
	UnknownOrder Order = iota
	ByDeviceFile
	ByBus
)

// configFolders are where gres.conf may be, unless SLURM_CONF says otherwise. The first is used by "configless" nodes,
// which fetch their files from the controller.
var configFolders = []string{"/run/slurm/conf", "/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc"}

// gpuOrder finds gres.conf, and returns the order that it implies.
func (s *Scanner) gpuOrder() Order {
	folders := configFolders
	if path := s.Host.Environment(s.slurmdPID)["SLURM_CONF"]; path != "" {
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
	comment        = regexp.MustCompile(`#.*`)
	autoDetect     = regexp.MustCompile(`(?i)\bAutoDetect\s*=\s*"?(\w+)`)
	nodeName       = regexp.MustCompile(`(?i)\bNodeName\s*=`)
	linksOrInclude = regexp.MustCompile(`(?im)\bLinks\s*=|^\s*Include\s`)
)

// orderOf returns the order that the text of gres.conf implies. The order is unknown unless it is the same for
// all nodes.
func orderOf(config string) Order {
	config = comment.ReplaceAllString(config, "")
	if linksOrInclude.MatchString(config) {
		return UnknownOrder // Links that are written by hand, or another file, may give any order.
	}
	var orders []Order
	hasDefaultDetection := false
	hasPlainFiles := false
	for line := range strings.Lines(config) {
		match := autoDetect.FindStringSubmatch(line)
		if match == nil {
			hasPlainFiles = hasPlainFiles || strings.Contains(strings.ToLower(line), "file")
			continue
		}
		orders = append(orders, orderOfDetection(match[1]))
		hasDefaultDetection = hasDefaultDetection || !nodeName.MatchString(line)
	}
	if hasPlainFiles && !hasDefaultDetection {
		orders = append(orders, ByDeviceFile) // Some nodes list their device files, and detect nothing.
	}
	orders = slices.Compact(orders)
	if len(orders) != 1 {
		return UnknownOrder
	}
	return orders[0]
}

// orderOfDetection returns the order that a value of AutoDetect gives.
func orderOfDetection(method string) Order {
	switch strings.ToLower(method) {
	case "nvml", "rsmi":
		return ByBus
	case "off", "nvidia":
		return ByDeviceFile
	default:
		return UnknownOrder
	}
}
