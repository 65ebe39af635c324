// Package kubelet asks the pod-resources API which containers were given which devices.
package kubelet

import (
	"context"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gputally/gputally/internal/model/device"
)

// Socket is where a kubelet serves the API.
const Socket = "/var/lib/kubelet/pod-resources/kubelet.sock"

// Holders returns them by the UUID of a GPU or MIG instance, by the bus address that
// AMD's plugin uses, or by Google's nvidiaN and nvidiaN/giM.
func Holders(ctx context.Context, socket string) (map[string][]device.Holder, error) {
	if _, err := os.Stat(socket); err != nil {
		return nil, fmt.Errorf("no kubelet is in reach: %w", err)
	}
	const maxAnswer = 16 << 20
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	answer, err := api.NewPodResourcesListerClient(conn).List(ctx, &api.ListPodResourcesRequest{})
	holders := map[string][]device.Holder{}
	for _, pod := range answer.GetPodResources() {
		for _, container := range pod.GetContainers() {
			holder := device.Holder{Namespace: new(pod.GetNamespace()), Pod: new(pod.GetName()), Container: new(container.GetName())}
			for _, devices := range container.GetDevices() {
				for _, id := range devices.GetDeviceIds() {
					id, _, _ = strings.Cut(id, "::") // a replica of a time-sliced GPU
					id, _, _ = strings.Cut(id, "/vgpu")
					if pci := device.PCI(id); pci != nil {
						id = *pci
					}
					holders[id] = device.WithHolder(holders[id], holder)
				}
			}
		}
	}
	return holders, err
}
