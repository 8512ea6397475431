// A scripted libnvidia-ml.so.1, for tests only.
//
// NVML_STUB_SETUP holds commands for nvmlInit to run, separated by ';'.
// NVML_STUB_SOCKET names a Unix socket that takes one command a line, and
// answers each with a number, or with -1 if it was not understood:
//
//   gpus N                       how many GPUs there are (1 at first)
//   set GPU KEY VALUE            one of the keys below
//   event GPU TYPE DATA [GI CI]  queues an event; answers how many sets got it
//   system TYPE GPU              queues a driver unbind (1) or bind (2)
//   sets                         answers how many event sets are open
//
// GPU i has the UUID GPU-00000000-0000-0000-0000-00000000000i. With "mig" set
// it has one instance, GPU instance 1, whose UUID starts with MIG-11111111.
// With -DOLD_DRIVER the library lacks every function that NVML gained after 2019.
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define KEYS(X) X(supported) X(lost) X(recovery) X(reasons) X(temperature) X(pstate) X(corrected) X(uncorrected) \
    X(remap_pending) X(remap_failed) X(pages_pending) X(mig) X(unprivileged) X(wait_error) X(register_error) X(stall)

enum { MAX_GPUS = 8, QUEUE = 1 << 16 };
static const unsigned NO_INSTANCE = 0xffffffff;
static const unsigned long long GIB = 1ull << 30;

typedef struct nvmlDevice_st {
    int index;
    struct nvmlDevice_st *parent; // set on a MIG instance
#define X(key) unsigned long long key;
    KEYS(X)
#undef X
} gpu_t;

// A set without a device takes the system's events.
typedef struct nvmlEventSet_st {
    struct nvmlEventSet_st *next;
    gpu_t *device;
    unsigned long long mask;
    unsigned head, tail;
    nvmlEventData_t queue[QUEUE];
} set_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static gpu_t gpus[MAX_GPUS], instances[MAX_GPUS];
static unsigned gpu_count;
static set_t *sets;
static int users, listener = -1, stop_pipe[2];
static pthread_t control_thread;

static void unlock(int *unused) { (void)unused; pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)

// QUERY opens a function that asks a GPU something, and names that GPU g.
#define QUERY(device) \
    LOCKED; \
    gpu_t *g = (device).handle->parent ? (device).handle->parent : (device).handle; \
    while (g->stall) pthread_cond_wait(&changed, &lock); \
    if (g->lost) return NVML_ERROR_GPU_IS_LOST

static unsigned pci_id(unsigned gpu) { return (0x10 + gpu) << 8; }

static int deliver(nvmlEventData_t event) {
    int count = 0;
    for (set_t *set = sets; set; set = set->next) {
        if (set->device == event.device.handle && set->mask & event.eventType && set->tail - set->head < QUEUE) {
            set->queue[set->tail++ % QUEUE] = event;
            count++;
        }
    }
    return count;
}

static int run_command(const char *line) {
    unsigned gpu, gi = NO_INSTANCE, ci = NO_INSTANCE;
    long long type, value;
    char key[32];
    if (sscanf(line, " gpus %u", &gpu) == 1 && gpu <= MAX_GPUS) return gpu_count = gpu;
    if (sscanf(line, " set %u %31s %lli", &gpu, key, &value) == 3 && gpu < MAX_GPUS) {
#define X(name) if (!strcmp(key, #name)) { gpus[gpu].name = value; return 0; }
        KEYS(X)
#undef X
    }
    if (sscanf(line, " event %u %lli %lli %u %u", &gpu, &type, &value, &gi, &ci) >= 3 && gpu < MAX_GPUS) {
        if (gi != NO_INSTANCE && gpus[gpu].unprivileged) return 0;
        return deliver((nvmlEventData_t){{&gpus[gpu]}, type, value, gi, ci});
    }
    if (sscanf(line, " system %lli %u", &type, &gpu) == 2) return deliver((nvmlEventData_t){{NULL}, type, pci_id(gpu), 0, 0});
    if (!strcmp(line, "sets")) {
        int count = 0;
        for (set_t *set = sets; set; set = set->next) count++;
        return count;
    }
    return -1;
}

// await reports whether fd became readable before the library was shut down.
static int await(int fd) {
    struct pollfd fds[] = {{fd, POLLIN, 0}, {stop_pipe[0], POLLIN, 0}};
    while (poll(fds, 2, -1) < 0) {}
    return !fds[1].revents;
}

static void serve_client(int client) {
    char buffer[4096], *end;
    size_t filled = 0;
    ssize_t n;
    while (await(client) && (n = read(client, buffer + filled, sizeof buffer - filled)) > 0) {
        filled += n;
        while ((end = memchr(buffer, '\n', filled))) {
            char answer[16];
            *end = 0;
            pthread_mutex_lock(&lock);
            int length = snprintf(answer, sizeof answer, "%d\n", run_command(buffer));
            pthread_mutex_unlock(&lock);
            pthread_cond_broadcast(&changed);
            send(client, answer, length, MSG_NOSIGNAL);
            filled -= end + 1 - buffer;
            memmove(buffer, end + 1, filled);
        }
    }
    close(client);
}

static void *serve_control(void *unused) {
    while (await(listener)) serve_client(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    return unused;
}

static int start_control(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(path);
    return !bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 8) && !pipe(stop_pipe) &&
           !pthread_create(&control_thread, NULL, serve_control, NULL) && !pthread_setname_np(control_thread, "nvml-stub");
}

nvmlReturn_t nvmlInit_v2(void) {
    LOCKED;
    if (users++) return NVML_SUCCESS;
    gpu_count = 1;
    for (int i = 0; i < MAX_GPUS; i++) {
        gpus[i] = (gpu_t){.index = i, .supported = nvmlEventTypeAll, .temperature = 40 + i};
        instances[i] = (gpu_t){.index = i, .parent = &gpus[i]};
    }
    const char *setup = getenv("NVML_STUB_SETUP"), *path = getenv("NVML_STUB_SOCKET");
    char *commands = strdupa(setup ? setup : ""), *command;
    while ((command = strsep(&commands, ";"))) {
        if (*command && run_command(command) < 0) return NVML_ERROR_INVALID_ARGUMENT;
    }
    return !path || start_control(path) ? NVML_SUCCESS : NVML_ERROR_OPERATING_SYSTEM;
}

nvmlReturn_t nvmlShutdown(void) {
    if (--users) return NVML_SUCCESS;
    if (sets) {
        fputs("NVML stub: nvmlShutdown with an event set still open\n", stderr);
        abort();
    }
    if (listener >= 0) {
        close(stop_pipe[1]);
        pthread_join(control_thread, NULL);
        close(stop_pipe[0]);
        close(listener);
        listener = -1;
    }
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return result == NVML_SUCCESS ? "Success" : "Stub error"; }

static nvmlReturn_t text(char *out, unsigned size, const char *value) {
    return snprintf(out, size, "%s", value) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(out, size, "999.1"); }
nvmlReturn_t nvmlSystemGetNVMLVersion(char *out, unsigned size) { return text(out, size, "13.999.1"); }
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned size) { QUERY(d); return text(out, size, "Stub GPU"); }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { LOCKED; *count = gpu_count; return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned size) {
    snprintf(out, size, "%s-0000-0000-0000-%012d", d.handle->parent ? "MIG-11111111" : "GPU-00000000", d.handle->index);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    if (index >= MAX_GPUS) return NVML_ERROR_INVALID_ARGUMENT;
    out->handle = &gpus[index];
    QUERY(*out);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *wanted, nvmlDevice_t *out) {
    LOCKED;
    for (unsigned i = 0; i < 2 * gpu_count; i++) {
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        out->handle = i % 2 && gpus[i / 2].mig ? &instances[i / 2] : &gpus[i / 2];
        nvmlDeviceGetUUID(*out, uuid, sizeof uuid);
        if (!strcmp(uuid, wanted)) return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *out) {
    QUERY(d);
    *out = (nvmlPciInfo_t){.bus = pci_id(g->index) >> 8};
    return NVML_SUCCESS;
}

#define ANSWER(value) { QUERY(d); *out = value; return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *out) ANSWER(((nvmlMemory_t){16 * GIB, 12 * GIB, 4 * GIB}))
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *out) ANSWER(((nvmlUtilization_t){37, 12}))
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t sensor, unsigned *out) ANSWER(g->temperature)
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t d, unsigned *out) ANSWER(71500)
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t d, unsigned long long *out) ANSWER(85000000000500ULL)
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t d, unsigned *out) ANSWER(300000)
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t d, nvmlClockType_t type, unsigned *out) ANSWER(type == NVML_CLOCK_MEM ? 2600 : 1400)
nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t d, nvmlPstates_t *out) ANSWER(g->pstate)
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t d, unsigned long long *out) ANSWER(g->reasons)
nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t d, unsigned long long *out) ANSWER(g->supported)
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t d, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, unsigned long long *out)
    ANSWER(type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? g->corrected : g->uncorrected)

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) {
    LOCKED;
    if (!(out->handle = calloc(1, sizeof(set_t)))) return NVML_ERROR_MEMORY;
    out->handle->next = sets;
    sets = out->handle;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    LOCKED;
    set_t **link = &sets;
    while (*link != set.handle) link = &(*link)->next; // a second free crashes, as it may in NVML
    *link = set.handle->next;
    free(set.handle);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long mask, nvmlEventSet_t set) {
    QUERY(d);
    if (g->register_error) return g->register_error;
    if (d.handle->parent || mask & ~g->supported) return NVML_ERROR_NOT_SUPPORTED;
    set.handle->device = g;
    set.handle->mask |= mask;
    return NVML_SUCCESS;
}

static nvmlReturn_t wait_for_event(set_t *set, nvmlEventData_t *out, unsigned ms) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long long ns = deadline.tv_nsec + ms * 1000000ll;
    deadline = (struct timespec){deadline.tv_sec + ns / 1000000000, ns % 1000000000};
    LOCKED;
    do {
        if (set->head != set->tail) {
            *out = set->queue[set->head++ % QUEUE];
            return NVML_SUCCESS;
        }
        if (set->device && set->device->lost) return NVML_ERROR_GPU_IS_LOST;
        if (set->device && set->device->wait_error) {
            nvmlReturn_t once = set->device->wait_error;
            set->device->wait_error = 0;
            return once;
        }
    } while (!pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline));
    return NVML_ERROR_TIMEOUT;
}

#ifdef OLD_DRIVER

// The first version's record ends before the MIG ids, and leaves them alone.
nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t *out, unsigned ms) {
    nvmlEventData_t event = {0};
    nvmlReturn_t result = wait_for_event(set.handle, &event, ms);
    out->device = event.device;
    out->eventType = event.eventType;
    out->eventData = event.eventData;
    return result;
}

#else

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *out, unsigned ms) { return wait_for_event(set.handle, out, ms); }

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t d, unsigned long long *out) ANSWER(g->reasons)
nvmlReturn_t nvmlDeviceGetPowerSource(nvmlDevice_t d, nvmlPowerSource_t *out) ANSWER(NVML_POWER_SOURCE_BATTERY)
nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t d, unsigned *out) ANSWER(d.handle->parent != NULL)
nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t d, nvmlDevice_t *out) ANSWER((nvmlDevice_t){g})
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t d, unsigned *out) ANSWER(1)
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t d, nvmlMemory_v2_t *out)
    ANSWER(((nvmlMemory_v2_t){out->version, (d.handle->parent ? 8 : 16) * GIB, GIB, (d.handle->parent ? 4 : 12) * GIB, 3 * GIB}))

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t d, nvmlEnableState_t *out) ANSWER(g->pages_pending)

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    QUERY(d);
    *corrected = *uncorrected = 0;
    *pending = g->remap_pending;
    *failed = g->remap_failed;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *fields) {
    QUERY(d);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->nvmlReturn = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.uiVal = g->recovery;
    }
    return NVML_SUCCESS;
}

#define VERSIONED(request) \
    if (request->version != (sizeof *request | 1u << 24)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH

nvmlReturn_t nvmlSystemEventSetCreate(nvmlSystemEventSetCreateRequest_t *request) {
    VERSIONED(request);
    nvmlEventSet_t set;
    nvmlReturn_t result = nvmlEventSetCreate(&set);
    request->set.handle = (void *)set.handle;
    return result;
}

nvmlReturn_t nvmlSystemEventSetFree(nvmlSystemEventSetFreeRequest_t *request) {
    VERSIONED(request);
    return nvmlEventSetFree((nvmlEventSet_t){(set_t *)request->set.handle});
}

nvmlReturn_t nvmlSystemRegisterEvents(nvmlSystemRegisterEventRequest_t *request) {
    VERSIONED(request);
    LOCKED;
    ((set_t *)request->set.handle)->mask |= request->eventTypes;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemEventSetWait(nvmlSystemEventSetWaitRequest_t *request) {
    VERSIONED(request);
    nvmlEventData_t event;
    request->numEvent = 0;
    while (request->numEvent < request->dataSize &&
           wait_for_event((set_t *)request->set.handle, &event, request->numEvent ? 0 : request->timeoutms) == NVML_SUCCESS) {
        request->data[request->numEvent++] = (nvmlSystemEventData_v1_t){event.eventType, event.eventData};
    }
    return request->numEvent ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}

#endif
