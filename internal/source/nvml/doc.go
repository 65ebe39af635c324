// Package nvml reads NVIDIA GPUs through the driver's own library, which is loaded when it is first needed.
//
// start.go finds the library and checks that it starts. A [Library] then keeps a card for each GPU, which reads its
// counters (card.go), its processes and MIG instances (processes.go) and its performance monitor (monitor.go).
// events.go collects the Xid faults. A build without cgo, or not for Linux, has only the stub in absent.go.
package nvml
