package kube

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
)

func TestPodGrant(t *testing.T) {
	annotated := func(annotations string) string { return `"annotations": {` + annotations + `}` }
	selecting := func(labels string) string { return `"nodeSelector": {` + labels + `}` }
	initContainer := func(policy, gpus string) string {
		return `{"restartPolicy": "` + policy + `", "resources": {"limits": {"nvidia.com/gpu": ` + gpus + `}}}`
	}
	for _, test := range []struct {
		name     string
		pod      testPod
		want     string
		unpriced string
	}{
		{name: "no GPUs", pod: testPod{limits: `"cpu": "4"`}},
		{name: "whole GPUs", pod: testPod{limits: `"amd.com/gpu": 2`}, want: "2"},
		{name: "MIG", pod: testPod{limits: `"nvidia.com/mig-1g.5gb": 3`}, want: "3 1g.5gb"},
		{name: "time slice", pod: testPod{limits: `"nvidia.com/gpu.shared": 1`}, want: "1 shared"},
		{name: "time-sliced MIG", pod: testPod{limits: `"nvidia.com/mig-1g.5gb.shared": 1`}, want: "1 1g.5gb/shared"},
		{
			name: "selected model",
			pod:  testPod{limits: oneGPU, spec: selecting(`"nvidia.com/gpu.product": "T4"`)},
			want: "1 T4",
		},
		{
			name: "selected time slices",
			pod:  testPod{limits: oneGPU, spec: selecting(`"` + gkeClientsLabel + `": "4"`)},
			want: "1 shared/4",
		},
		{
			name: "an init container counts only if it needs more",
			pod:  testPod{limits: oneGPU, spec: `"initContainers": [` + initContainer("", "3") + `]`},
			want: "3",
		},
		{
			name: "a sidecar adds up",
			pod:  testPod{limits: oneGPU, spec: `"initContainers": [` + initContainer("Always", "3") + `]`},
			want: "4",
		},
		{
			name: "HAMi memory and cores",
			pod:  testPod{limits: `"nvidia.com/gpu": 2, "nvidia.com/gpumem": 6144, "nvidia.com/gpucores": 30`},
			want: "2 6144mib+30%",
		},
		{
			name: "HAMi takes the greater percentage",
			pod:  testPod{limits: `"nvidia.com/gpumem-percentage": 25, "nvidia.com/gpucores": 50`},
			want: "1 50%",
		},
		{name: "HAMi cores alone get all the memory", pod: testPod{limits: `"nvidia.com/gpucores": 10`}, want: "1"},
		{
			name: "HAMi's allocation wins over the request",
			pod:  testPod{limits: oneGPU, metadata: annotated(`"hami.io/vgpu-devices-allocated": "G,NV,3000,0:;"`)},
			want: "1 default:3000mib",
		},
		{
			name: "Volcano",
			pod:  testPod{limits: `"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 2048`},
			want: "1 2048mib",
		},
		{
			name: "KAI fraction",
			pod:  testPod{metadata: annotated(`"gpu-fraction": "0.25", "gpu-fraction-num-devices": "2"`)},
			want: "2 25%",
		},
		{name: "KAI memory", pod: testPod{metadata: annotated(`"gpu-memory": "1000"`)}, want: "1 1000mib"},
		{
			name:     "malformed KAI fraction",
			pod:      testPod{metadata: annotated(`"gpu-fraction": "1.5"`)},
			want:     "1",
			unpriced: "is not a part of one GPU",
		},
		{
			name: "KAI's names beside other GPUs are somebody else's",
			pod:  testPod{limits: oneGPU, metadata: annotated(`"gpu-memory": "80GB"`)},
			want: "1",
		},
		{name: "PaddleFlow", pod: testPod{metadata: annotated(`"BAIDU_COM_GPU_IDX": "3,1,3"`)}, want: "2"},
		{name: "unknown share", pod: testPod{limits: `"aliyun.com/gpu-mem": 4`}, want: "1", unpriced: "not understood"},
		{name: "network adapter", pod: testPod{limits: `"nvidia.com/rdma_a": 1`}},
		{name: "unknown NVIDIA resource beside a GPU", pod: testPod{limits: oneGPU + `, "nvidia.com/x": 1`}, want: "1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			grant, _, err := podGrant(decodeObject(t, test.pod.json()))
			if err != nil {
				t.Fatal(err)
			}
			if got := showDevices(grant.Devices); got != test.want {
				t.Errorf("it holds %q, want %q", got, test.want)
			}
			if (grant.Unpriced == "") != (test.unpriced == "") || !strings.Contains(grant.Unpriced, test.unpriced) {
				t.Errorf("it is unpriced because %q, want %q", grant.Unpriced, test.unpriced)
			}
		})
	}
}

func TestImpossibleQuantitiesAreErrors(t *testing.T) {
	for _, amount := range []string{"-1", "lots", "1e999", "1e15"} {
		pod := testPod{limits: `"nvidia.com/gpu": "` + amount + `"`}
		if grant, _, err := podGrant(decodeObject(t, pod.json())); err == nil {
			t.Errorf("%s gave %+v", amount, grant)
		}
	}
}

func TestOnlyATensorFusionWorkerHoldsGPUs(t *testing.T) {
	const annotations = `"annotations": {"tensor-fusion.ai/tflops-request": "1.5",
		"tensor-fusion.ai/vram-limit": "1Ki", "tensor-fusion.ai/gpu-count": "2"}`
	grant, _, err := podGrant(decodeObject(t, testPod{metadata: annotations}.json()))
	want := fleet.VGPUClaim{TFLOPSRequest: 1_500_000, VRAMLimit: 1024}
	if err != nil || grant.Claim != want || showDevices(grant.Devices) != "2" {
		t.Errorf("a worker has %+v, %v", grant, err)
	}
	client := testPod{metadata: annotations + `, "labels": {"tensor-fusion.ai/component": "client"}`}
	grant, _, err = podGrant(decodeObject(t, client.json()))
	if err != nil || grant.Claim != (fleet.VGPUClaim{}) || len(grant.Devices) > 0 {
		t.Errorf("a client has %+v, %v", grant, err)
	}
}
