// Package kubelet asks the kubelet's pod-resources API which containers were given which devices.
package kubelet

import (
	"context"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gputally/gputally/internal/model/device"
)

// Socket is where a kubelet serves the API.
const Socket = "/var/lib/kubelet/pod-resources/kubelet.sock"

// Holders returns the containers that hold each device. The keys depend on the device plugin: NVIDIA's uses the UUID
// of a GPU or a MIG instance, AMD's uses the bus address, and Google's uses nvidiaN and nvidiaN/giM.
func Holders(ctx context.Context, socket string) (map[string][]device.Holder, error) {
	pods, err := listPods(ctx, socket)
	if err != nil {
		return nil, err
	}
	holders := map[string][]device.Holder{}
	for _, pod := range pods {
		for _, container := range pod.GetContainers() {
			holder := device.Holder{
				Namespace: new(pod.GetNamespace()),
				Pod:       new(pod.GetName()),
				Container: new(container.GetName()),
			}
			for _, devices := range container.GetDevices() {
				for _, id := range devices.GetDeviceIds() {
					key := deviceKey(id)
					holders[key] = device.WithHolder(holders[key], holder)
				}
			}
		}
	}
	return holders, nil
}

func listPods(ctx context.Context, socket string) ([]*podresources.PodResources, error) {
	if _, err := os.Stat(socket); err != nil {
		return nil, fmt.Errorf("no kubelet is in reach: %w", err)
	}
	const maxAnswerBytes = 16 << 20
	conn, err := grpc.NewClient("unix:"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes)),
	)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer, err := podresources.NewPodResourcesListerClient(conn).List(ctx, &podresources.ListPodResourcesRequest{})
	return answer.GetPodResources(), err
}

// deviceKey returns the device behind an id. The id of a time-sliced GPU's replica has a suffix, which is "::N" from
// NVIDIA's plugin and "/vgpuN" from Google's.
func deviceKey(id string) string {
	id, _, _ = strings.Cut(id, "::")
	id, _, _ = strings.Cut(id, "/vgpu")
	if pci := device.ParsePCI(id); pci != nil {
		return *pci
	}
	return id
}
