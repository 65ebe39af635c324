// Package device describes a GPU at one moment, in the same terms whichever tool reported it. It does no I/O.
//
// The readers of nvidia-smi, NVML, dcgm-exporter and amd-smi each fill in a [GPU]: its identity, its [Readings], its
// MIG instances, and the processes and holders ([Holder]) that are using it. Whatever a tool does not report is nil,
// and is never zero. [ParseText], [ParseCount], [ParseQuantity] and [Readings.Fill] parse the values that such tools print, and
// [GPU.Rows] turns the result into samples.
//
// The package also holds what gputally knows about hardware: what each fault means and what to do about it ([Fault],
// [XidAdvice]), and the specifications of common models ([ModelNamed]).
//
// Package fleet has a different view of GPUs: how many of them a scheduler gave to a job.
package device
