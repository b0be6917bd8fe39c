/* As much of NVML as the server reads. The file $NVML_STATE has a line for each GPU: utilisation in
 * percent, free GiB, throttle reasons, and the number of processes that are active on it. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long u64;
struct state { unsigned load, free, throttle, active; };
struct sample { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; };
struct memory { unsigned version; u64 total, reserved, free, used; };

/* A handle is a line's number. */
static int read_state(long line, struct state *it) {
    FILE *file = fopen(getenv("NVML_STATE"), "r");
    while (line && fscanf(file, "%u %u %u %u", &it->load, &it->free, &it->throttle, &it->active) == 4) line--;
    fclose(file);
    return line ? INVALID_ARGUMENT : SUCCESS;
}

static struct state state(long line) {
    struct state it = {0};
    read_state(line, &it);
    return it;
}

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *device) { return *device = 1 + strtol(id + 5, NULL, 16), SUCCESS; }
int nvmlDeviceGetUtilizationRates(long device, unsigned *rates) { return *rates = state(device).load, SUCCESS; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long device, u64 *why) { return *why = state(device).throttle, SUCCESS; }
int nvmlDeviceGetMemoryInfo_v2(long device, struct memory *it) { return it->free = (u64)state(device).free << 30, SUCCESS; }

int nvmlDeviceGetProcessUtilization(long device, struct sample *samples, unsigned *count, u64 since) {
    unsigned active = state(device).active, room = samples ? *count : 0;
    *count = active;
    if (room < active) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < active; i++) samples[i] = (struct sample){.pid = i + 1, .sm = 40};
    return SUCCESS;
}
