// A stand-in for libnvidia-ml.so.1 with eight simulated GPUs, built against the
// real header. GPU 1 is shared by two processes, GPU 2 is split by MIG, and GPU 3
// gives sentinels. It lacks some functions, as older drivers do.
//
// The first byte of the file $FAKE_NVML_STATE changes it: 'h' hangs every read,
// 'l' loses GPU 7, 'x' gives GPU 0 Xid 31 at each read, 'w' makes GPU 2 whole,
// and 'v' keeps the library from starting.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INDEX(device) ((int)(intptr_t)(device).handle - 1)
#define HANDLE(index) ((nvmlDevice_t){(void *)(intptr_t)((index) + 1)})
#define INSTANCES 100
#define GIB (1ull << 30)
#define GET(name, value, ...) \
  nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t d, __VA_ARGS__) { *out = (value); return NVML_SUCCESS; }

static int state(void) {
  FILE *file = getenv("FAKE_NVML_STATE") ? fopen(getenv("FAKE_NVML_STATE"), "r") : NULL;
  int first = file ? fgetc(file) : 0;
  if (file) fclose(file);
  return first;
}

static int lost, whole, xids;
static unsigned long long reads;

const char *nvmlErrorString(nvmlReturn_t result) { return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "error"; }
nvmlReturn_t nvmlInit_v2(void) { return state() == 'v' ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  while (state() == 'h') usleep(10000);
  lost = state() == 'l', whole = state() == 'w', xids = state() == 'x', reads++, *count = 8;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
  *out = HANDLE(index);
  return lost && index == 7 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned size) {
  snprintf(out, size, INDEX(d) >= INSTANCES ? "MIG-%c" : "GPU-%c", 'a' + INDEX(d) % INSTANCES);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned size) {
  snprintf(out, size, "Simulated H100%s", INDEX(d) >= INSTANCES ? " MIG 3g.40gb" : "");
  return NVML_SUCCESS;
}

GET(MinorNumber, (INDEX(d) + 2) % 8, unsigned *out)
GET(PciInfo_v3, ((nvmlPciInfo_t){.bus = 0x3b + INDEX(d)}), nvmlPciInfo_t *out)
GET(Temperature, 40 + INDEX(d), nvmlTemperatureSensors_t sensor, unsigned *out)
GET(PowerUsage, INDEX(d) == 3 ? UINT32_MAX : 312500, unsigned *out)
GET(EnforcedPowerLimit, 700000, unsigned *out)
GET(TotalEnergyConsumption, 312500 * reads, unsigned long long *out)
GET(ClockInfo, kind == NVML_CLOCK_SM ? 1980 : 2619, nvmlClockType_t kind, unsigned *out)
GET(PcieThroughput, counter == NVML_PCIE_UTIL_TX_BYTES ? 4000 : 9000, nvmlPcieUtilCounter_t counter, unsigned *out)
GET(TotalEccErrors, kind == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 3 : 0, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t since, unsigned long long *out)
GET(CurrentClocksThrottleReasons, INDEX(d) == 0 ? 0x45 : 1, unsigned long long *out)
GET(MaxMigDeviceCount, 7, unsigned *out)
GET(GpuInstanceId, INDEX(d) - INSTANCES + 1, unsigned *out)
GET(ComputeInstanceId, 0, unsigned *out)
GET(MemoryInfo, ((nvmlMemory_t){.total = INDEX(d) >= INSTANCES ? 40 * GIB : 80 * GIB, .used = 20 * GIB, .free = 20 * GIB}), nvmlMemory_t *out)

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t d, unsigned *out) { return NVML_ERROR_NOT_SUPPORTED; }

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *out) {
  *out = (nvmlUtilization_t){.gpu = INDEX(d) == 3 ? UINT32_MAX : INDEX(d) == 7 ? 0 : 97 - INDEX(d), .memory = reads % 50};
  return INDEX(d) == 2 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
  *correctable = 1, *uncorrectable = *pending = *failed = 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *fields) {
  for (nvmlFieldValue_t *f = fields; f < fields + count; f++) {
    int narrow = f->fieldId == NVML_FI_DEV_MEMORY_TEMP;
    f->nvmlReturn = NVML_SUCCESS, f->valueType = narrow ? NVML_VALUE_TYPE_UNSIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    f->value.ullVal = 1ull << 32;
    if (narrow) f->value.uiVal = 55;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  *current = *pending = INDEX(d) == 2 && !whole;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned index, nvmlDevice_t *out) {
  *out = HANDLE(INSTANCES + index);
  return index < 2 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

// GPU N runs process 1000 + N, and GPU 1 also 2001. The last two run none.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *out) {
  unsigned running = INDEX(d) == 1 ? 2 : INDEX(d) < 6;
  if (*count < running) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < running; i++)
    out[i] = (nvmlProcessInfo_t){1000 * (i + 1) + INDEX(d), (5 + i) * GIB, INDEX(d) == 2 ? 2 : UINT32_MAX, UINT32_MAX};
  *count = running;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t d, nvmlProcessUtilizationSample_t *out, unsigned *count, unsigned long long since) {
  if (INDEX(d) != 1) return NVML_ERROR_NOT_FOUND;
  *count = 1;
  if (!out) return NVML_ERROR_INSUFFICIENT_SIZE;
  *out = (nvmlProcessUtilizationSample_t){.pid = 1001, .smUtil = 60};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t d, nvmlGpmSupport_t *out) { return out->isSupportedDevice = INDEX(d) != 3, NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *out) { return out->handle = malloc(1), NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { return free(sample.handle), NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t d, nvmlGpmSample_t sample) { return NVML_SUCCESS; }
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t d, unsigned instance, nvmlGpmSample_t sample) { return NVML_SUCCESS; }

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) { return NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long kinds, nvmlEventSet_t set) { return NVML_SUCCESS; }

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *out, unsigned timeout) {
  if (!xids) return NVML_ERROR_TIMEOUT;
  xids--, *out = (nvmlEventData_t){HANDLE(0), nvmlEventTypeXidCriticalError, 31};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
  for (unsigned i = 0; i < request->numMetrics; i++)
    request->metrics[i].nvmlReturn = NVML_SUCCESS, request->metrics[i].value = 10.5 + request->metrics[i].metricId;
  return NVML_SUCCESS;
}
