package kube

import (
	"cmp"

	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	bytesPerMiB = 1 << 20
	// maxCardMiB keeps an absurd memory size from overflowing when it is turned into bytes.
	maxCardMiB = 1 << 30
)

// setRegisteredCards gives a node the cards that HAMi or Volcano has found on it. The resources of such a node
// are no use, because they count replicas of the cards.
func setRegisteredCards(node *fleet.Node, labels map[string]scalar, cards []registeredCard) {
	node.VRAM = min(max(cards[0].MemoryMiB, 0), maxCardMiB) * bytesPerMiB
	byModel := map[string]fleet.Share{}
	for _, card := range cards {
		byModel[card.model()] += fleet.OneGPU
		if !card.Health {
			node.Unavailable += fleet.OneGPU
		}
		if card.MemoryMiB != cards[0].MemoryMiB {
			node.VRAM = 0 // A pod's share then depends on which card it has, so it is unknown.
		}
	}
	for model, count := range byModel {
		if len(byModel) == 1 {
			model = cmp.Or(productOf(labels).model, model)
		}
		node.Devices = append(node.Devices, fleet.Device{Model: model, Count: count})
	}
	fleet.SortDevices(node.Devices)
}

// setOfferedCards works out a node's cards from the resources that its device plugin offers.
func setOfferedCards(node *fleet.Node, labels map[string]scalar, installed, healthy gpuCounts) {
	s := sharingOf(labels, installed)
	node.Unit = s.unit
	if len(s.migReplicas) > 0 {
		node.Replicas = s.migReplicas
	}
	if !s.unitIsMIG() {
		// A size that is missing or malformed stays 0, which means unknown.
		node.VRAM, _ = quantity(memoryLabel, labels[memoryLabel], bytesPerMiB)
	}
	cards := s.physicalCards(installed)
	if cards == 0 {
		return
	}
	node.Devices = []fleet.Device{{Model: s.model, Count: fleet.Share(cards) * fleet.OneGPU}}
	if s.replicas > 1 {
		const maxSlices = int64(fleet.MaxShare / fleet.OneGPU)
		node.Slices = map[string]int64{fleet.SliceShared: min(cards*s.replicas, maxSlices)}
	}
	node.Unavailable = max(0, s.gpus(installed)-s.gpus(healthy))
}

// sharing describes how a node divides its cards among pods.
type sharing struct {
	model string
	// unit is the slice that a pod gets when it asks for one GPU, or "" for a whole card.
	unit string
	// replicas is how many pods may share a whole card.
	replicas int64
	// migReplicas is how many pods may share one MIG slice, by profile.
	migReplicas map[string]int64
	// labelledCards is how many cards the node's labels say that it has, or 0.
	labelledCards int64
}

func sharingOf(labels map[string]scalar, installed gpuCounts) sharing {
	product := productOf(labels)
	s := sharing{
		model:       product.model,
		unit:        product.migProfile,
		replicas:    max(replicasIn(labels), 1),
		migReplicas: map[string]int64{},
	}
	for slice := range installed {
		profile, _, _ := fleet.CutReplica(slice)
		if replicas := countIn(labels, migPrefix+profile+".replicas"); replicas > 1 {
			s.migReplicas[profile] = replicas
		}
	}
	if product.migProfile != "" {
		// All the cards are cut into one profile, and the labels describe the slices as if they were cards.
		if s.replicas > 1 {
			s.migReplicas[product.migProfile] = s.replicas
		}
		s.replicas = 1
		return s
	}

	s.labelledCards = countIn(labels, countLabel)
	isTimeSliced := product.isTimeSliced
	offered := int64(installed[wholeCard] / fleet.OneGPU)
	if s.replicas == 1 && s.labelledCards > 0 && offered > s.labelledCards {
		// The node offers more GPUs than it has cards, although no label says that they are shared.
		s.replicas = offered / s.labelledCards
		// HAMi runs on the nodes that are labelled gpu=on, and a pod that asks it for a GPU gets a whole one.
		isTimeSliced = labels["gpu"] != "on"
	}
	if isTimeSliced && installed[fleet.SliceShared] == 0 {
		s.unit = fleet.SliceShared
	}
	return s
}

func (s sharing) unitIsMIG() bool {
	_, isMIG := fleet.MIGFraction(s.model, s.unit)
	return isMIG
}

// gpus returns how many cards' worth the offered resources add up to.
func (s sharing) gpus(offered gpuCounts) fleet.Share {
	var total fleet.Share
	for slice := range offered {
		profile, count := s.withoutReplicas(offered, slice)
		if fraction, isMIG := fleet.MIGFraction(s.model, profile); isMIG {
			count = fraction.Of(count)
		}
		total += count
	}
	return total
}

// withoutReplicas returns the hardware behind one of the offered resources: a count of whole cards, or of the
// slices of a MIG profile. For example, 8 GPUs with 4 replicas for each card are 2 whole cards.
func (s sharing) withoutReplicas(offered gpuCounts, slice string) (profile string, count fleet.Share) {
	count = offered[slice]
	isPlainGPU := slice == wholeCard || slice == fleet.SliceShared
	// Where replicas have a resource name of their own, the usual name stands for cards that are not shared.
	isReplica := slice == fleet.SliceShared || (slice == wholeCard && offered[fleet.SliceShared] == 0)
	switch {
	case isPlainGPU && s.unitIsMIG():
		slice = s.unit
	case isReplica:
		return wholeCard, count / fleet.Share(s.replicas)
	}
	profile, _, _ = fleet.CutReplica(slice)
	return profile, count / fleet.Share(max(s.migReplicas[profile], 1))
}

// physicalCards counts a node's cards. A card counts whole, even if only a part of it is cut into MIG slices.
func (s sharing) physicalCards(installed gpuCounts) int64 {
	byProfile := map[string]int64{}
	for slice := range installed {
		profile, count := s.withoutReplicas(installed, slice)
		if count > 0 {
			byProfile[profile] += divideRoundingUp(int64(count), int64(fleet.OneGPU))
		}
	}
	wholeCards := byProfile[wholeCard]
	delete(byProfile, wholeCard)
	if len(byProfile) == 0 {
		return wholeCards
	}
	// The resources do not say which slices share a card, so the greatest of several lower bounds is taken.
	cards := max(s.labelledCards, divideRoundingUp(int64(s.gpus(installed)), int64(fleet.OneGPU)))
	for profile, count := range byProfile {
		if perCard := fleet.MIGSlicesPerCard(s.model, profile); perCard > 0 {
			cards = max(cards, wholeCards+divideRoundingUp(count, perCard))
		}
	}
	return cards
}

func divideRoundingUp(count, divisor int64) int64 { return (count + divisor - 1) / divisor }
