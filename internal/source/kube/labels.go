package kube

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Node labels that NVIDIA's feature discovery and GKE set.
const (
	countLabel        = "nvidia.com/gpu.count"
	memoryLabel       = "nvidia.com/gpu.memory"
	replicasLabel     = "nvidia.com/gpu.replicas"
	gkePartitionLabel = "cloud.google.com/gke-gpu-partition-size"
	gkeClientsLabel   = "cloud.google.com/gke-max-shared-clients-per-gpu"
)

// The node labels that name a GPU model and a node pool, in order of preference.
var (
	modelLabels = []string{
		"nvidia.com/gpu.product", "amd.com/gpu.product-name", "beta.amd.com/gpu.product-name",
		"cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "karpenter.k8s.aws/instance-gpu-name",
		"gpu.nvidia.com/class", "accelerator",
	}
	poolLabels = []string{
		"cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "karpenter.sh/nodepool",
		"kubernetes.azure.com/agentpool", "agentpool", "nodepool", "pool", tensorFusion + "gpupool",
	}
)

// product is what the labels of a node, or a pod's node selector, say about the cards.
type product struct {
	model string
	// migProfile is set if all the cards are cut into slices of one profile.
	migProfile   string
	isTimeSliced bool
}

func productOf(labels map[string]scalar) product {
	name, isShared := strings.CutSuffix(firstOf(labels, modelLabels...), "-SHARED")
	model, profile := fleet.SplitMIG(name)
	return product{
		model:        model,
		migProfile:   cmp.Or(profile, strings.ToLower(string(labels[gkePartitionLabel]))),
		isTimeSliced: isShared || replicasIn(labels) > 1,
	}
}

// replicasIn returns how many pods may share a card or a slice, or 0 if the labels do not say.
func replicasIn(labels map[string]scalar) int64 {
	return countIn(labels, replicasLabel, gkeClientsLabel)
}

// countIn reads the first of keys that is set as a count. It returns 0 if there is none, or it is malformed.
func countIn(labels map[string]scalar, keys ...string) int64 {
	count, err := strconv.ParseUint(firstOf(labels, keys...), 10, 16)
	if err != nil {
		return 0
	}
	return int64(count)
}

// selectedUnit returns the slice that a pod gets when it asks for one GPU, as far as its node selector says.
func selectedUnit(selector map[string]scalar) string {
	product := productOf(selector)
	replicas := replicasIn(selector)
	switch {
	case !product.isTimeSliced:
		return product.migProfile
	case product.migProfile != "":
		return fleet.ReplicaOf(product.migProfile, replicas)
	case replicas > 0:
		return fleet.ReplicaOf(fleet.SliceShared, replicas)
	default:
		return fleet.SliceShared
	}
}
