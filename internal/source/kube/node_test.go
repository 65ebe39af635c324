package kube

import (
	"fmt"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/source"
)

func TestNodeCards(t *testing.T) {
	const a100 = `"nvidia.com/gpu.product": "A100-SXM4-40GB"`
	for _, test := range []struct {
		name                                       string
		labels, annotations, capacity, allocatable string
		cards, unit, unavailable                   string
	}{
		{name: "whole cards", labels: a100, capacity: `"nvidia.com/gpu": 8`, cards: "8 A100-SXM4-40GB"},
		{name: "no GPUs", capacity: `"cpu": 8`},
		{
			name:     "a card that is not allocatable",
			capacity: `"nvidia.com/gpu": 8`, allocatable: `"nvidia.com/gpu": 7`,
			cards: "8", unavailable: "1",
		},
		{
			name:     "time slicing",
			labels:   `"nvidia.com/gpu.product": "T4-SHARED", "nvidia.com/gpu.replicas": "4"`,
			capacity: `"nvidia.com/gpu": 8`,
			cards:    "2 T4", unit: "shared",
		},
		{
			name:   "renamed time slices",
			labels: `"nvidia.com/gpu.replicas": "4"`, capacity: `"nvidia.com/gpu.shared": 8`,
			cards: "2",
		},
		{
			name:   "time slicing that only the count shows",
			labels: `"nvidia.com/gpu.count": "2"`, capacity: `"nvidia.com/gpu": 20`,
			cards: "2", unit: "shared",
		},
		{
			name:   "HAMi without its annotation",
			labels: `"nvidia.com/gpu.count": "2", "gpu": "on"`, capacity: `"nvidia.com/gpu": 20`,
			cards: "2",
		},
		{
			name:   "one MIG profile, seven to a card",
			labels: `"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"`, capacity: `"nvidia.com/gpu": 14`,
			cards: "2 A100-SXM4-40GB", unit: "1g.5gb",
		},
		{
			name:   "a card that is partly cut into slices counts whole",
			labels: a100, capacity: `"nvidia.com/gpu": 3, "nvidia.com/mig-1g.5gb": 2`,
			cards: "4 A100-SXM4-40GB",
		},
		{
			name: "HAMi's register",
			annotations: `"hami.io/node-nvidia-register":
				"G0,10,15360,100,NVIDIA-Tesla T4,0,true:G1,10,15360,100,NVIDIA-Tesla T4,0,false:"`,
			capacity: `"nvidia.com/gpu": 20`,
			cards:    "2 Tesla-T4", unavailable: "1",
		},
		{
			name:        "Volcano's register",
			annotations: `"volcano.sh/node-vgpu-register": "G0,10,15360,NVIDIA-Tesla T4,true:"`,
			capacity:    `"volcano.sh/vgpu-number": 10`,
			cards:       "1 Tesla-T4",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			o := decodeObject(t, fmt.Sprintf(`{"metadata": {"name": "n", "labels": {%s}, "annotations": {%s}},
				"status": {"capacity": {%s}, "allocatable": {%s}}}`,
				test.labels, test.annotations, test.capacity, test.allocatable))
			node, err := NewReader(&source.Options{Zone: time.UTC}, source.NewResult(""), false).nodeOf(o)
			if err != nil {
				t.Fatal(err)
			}
			unavailable := ""
			if node.Unavailable > 0 {
				unavailable = node.Unavailable.String()
			}
			got := []string{showDevices(node.Devices), node.Unit, unavailable}
			expect(t, got, test.cards, test.unit, test.unavailable)
		})
	}
}
