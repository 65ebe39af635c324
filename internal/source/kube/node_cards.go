package kube

import (
	"cmp"

	"github.com/gputally/gputally/internal/model/fleet"
)

// describeRegistered gives a node the cards that HAMi or Volcano has found. Its resources count replicas of them.
func describeRegistered(node *fleet.Node, labels map[string]scalar, cards []registeredCard) {
	labelled, _, _ := productModel(labels)
	byModel := map[string]fleet.Share{}
	node.VRAM = min(max(cards[0].MemoryMiB, 0), 1<<30) << 20
	for _, card := range cards {
		byModel[card.model()] += fleet.OneGPU
		if !card.Health {
			node.Unavailable += fleet.OneGPU
		}
		if card.MemoryMiB != cards[0].MemoryMiB {
			node.VRAM = 0 // a pod's part then depends on which card it has
		}
	}
	for model, count := range byModel {
		if len(byModel) == 1 {
			model = cmp.Or(labelled, model)
		}
		node.Devices = append(node.Devices, fleet.Device{Model: model, Count: count})
	}
	fleet.SortDevices(node.Devices)
}

// describeOffered works out a node's cards from the resources that it offers.
func describeOffered(node *fleet.Node, labels map[string]scalar, installed, healthy counts) {
	s := sharingOf(labels, installed)
	node.Unit = s.unit
	if len(s.migReplicas) > 0 {
		node.Replicas = s.migReplicas
	}
	if _, isMIG := fleet.MIGFraction(s.model, s.unit); !isMIG {
		node.VRAM, _ = quantity("", labels["nvidia.com/gpu.memory"], 1<<20) // 0 is not known
	}
	cards := s.cards(installed)
	if cards == 0 {
		return
	}
	node.Devices = []fleet.Device{{Model: s.model, Count: fleet.Share(cards) * fleet.OneGPU}}
	if s.replicas > 1 {
		node.Slices = map[string]int64{fleet.SliceShared: min(cards*s.replicas, int64(fleet.MaxShare/fleet.OneGPU))}
	}
	node.Unavailable = max(0, s.gpus(installed)-s.gpus(healthy))
}

// sharing is how a node offers its cards.
type sharing struct {
	model, unit string
	// replicas is how many pods may share a whole card, and migReplicas a slice of each profile.
	replicas    int64
	migReplicas map[string]int64
	// labelled is how many cards the node's labels say that it has, or 0.
	labelled int64
}

func sharingOf(labels map[string]scalar, installed counts) sharing {
	model, profile, isShared := productModel(labels)
	s := sharing{model: model, unit: profile, replicas: max(replicasIn(labels), 1), migReplicas: map[string]int64{}}
	for slice := range installed {
		name, _, _ := fleet.CutReplica(slice)
		if replicas := countIn(labels, "nvidia.com/mig-"+name+".replicas"); replicas > 1 {
			s.migReplicas[name] = replicas
		}
	}
	if profile != "" {
		// The labels of such a node speak of its slices, as if they were cards.
		if s.replicas > 1 {
			s.migReplicas[profile] = s.replicas
		}
		s.replicas = 1
		return s
	}

	s.labelled = countIn(labels, "nvidia.com/gpu.count")
	offered := int64(installed[""] / fleet.OneGPU)
	if s.replicas == 1 && s.labelled > 0 && offered > s.labelled {
		s.replicas = offered / s.labelled
		// HAMi is run on the nodes with this label, and a pod that asks it for a GPU gets a whole one.
		isShared = labels["gpu"] != "on"
	}
	if isShared && installed[fleet.SliceShared] == 0 {
		s.unit = fleet.SliceShared
	}
	return s
}

// gpus turns the resources that a node offers into the share of its cards that they come to.
func (s sharing) gpus(offered counts) fleet.Share {
	var total fleet.Share
	for slice, count := range offered {
		slice, count = s.withoutReplicas(slice, count, offered)
		if fraction, isMIG := fleet.MIGFraction(s.model, slice); isMIG {
			count = fraction.Of(count)
		}
		total += count
	}
	return total
}

// withoutReplicas returns how many cards, or slices of which profile, are behind a resource.
func (s sharing) withoutReplicas(slice string, count fleet.Share, offered counts) (string, fleet.Share) {
	isUnit := slice == "" || slice == fleet.SliceShared
	if _, isMIG := fleet.MIGFraction(s.model, s.unit); isUnit && isMIG {
		slice = s.unit
	} else if slice == fleet.SliceShared || slice == "" && offered[fleet.SliceShared] == 0 {
		return "", count / fleet.Share(s.replicas)
	}
	slice, _, _ = fleet.CutReplica(slice)
	return slice, count / fleet.Share(max(s.migReplicas[slice], 1))
}

// cards counts the physical ones. A card is there whole, however little of it is cut into slices.
func (s sharing) cards(installed counts) int64 {
	byProfile := map[string]int64{}
	for slice, count := range installed {
		if profile, count := s.withoutReplicas(slice, count, installed); count > 0 {
			byProfile[profile] += roundUp(int64(count), int64(fleet.OneGPU))
		}
	}
	whole := byProfile[""]
	delete(byProfile, "")
	if len(byProfile) == 0 {
		return whole
	}
	cards := max(s.labelled, roundUp(int64(s.gpus(installed)), int64(fleet.OneGPU)))
	for profile, count := range byProfile {
		if perCard := fleet.MIGSlicesPerCard(s.model, profile); perCard > 0 {
			cards = max(cards, whole+roundUp(count, perCard))
		}
	}
	return cards
}

func roundUp(count, per int64) int64 { return (count + per - 1) / per }
