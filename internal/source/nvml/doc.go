// Package nvml reads NVIDIA GPUs through the driver's own library, which is loaded
// when it is first needed.
package nvml
