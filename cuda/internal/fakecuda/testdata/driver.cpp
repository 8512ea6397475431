// A stand-in for libcuda. Work runs at once, under one lock, unless it is captured.
//
// fake_ask takes these commands:
//   fail N STATUS   the Nth call from now returns STATUS; a sticky one stays
//   refuse NAME STATUS  each call of a function returns STATUS, until that is 0; also in NVRTC and cuBLASLt
//                   NAME may also be a kernel, which then does not load
//   integrated 0|1  the GPUs share the host's memory, of which little counts as free
//   failed          the name of the call that failed last
//   devices N       there are N GPUs (also FAKE_CUDA_DEVICES)
//   busy 0|1        streams never become idle
//   count NAME      how often a function was called
//   live            the objects that have not been freed
//   misuse          the rules that were broken
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#define DRIVER
#include "emulator.h"

typedef uintptr_t Handle;
typedef std::vector<std::function<void()>> Work;
typedef int (*Kernel)(const Machine *, const void *);

namespace {
constexpr size_t PAGE = 4096, MEMORY = size_t(1) << 30;
constexpr int INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_READY = 600;
constexpr char CANARY = 0x5a;

struct Capture { Work work; pthread_t thread; };
struct Stream { Capture *capture = nullptr; };

std::recursive_mutex lock;
thread_local Handle bound;
std::map<std::string, long> calls, live;
std::map<Handle, size_t> allocations;
std::map<Handle, Capture *> events;
std::string failed, misuse;
long countdown;
int failure, sticky, devices = getenv("FAKE_CUDA_DEVICES") ? atoi(getenv("FAKE_CUDA_DEVICES")) : 1;
bool busy, integrated;
std::map<std::string, int> refused;
size_t allocated;
Handle next_event = 1;

int misused(const std::string &what) { return misuse += what + "; ", INVALID_VALUE; }

// A call that frees does its work even when it is told to fail, so that what remains is the caller's leak.
int enter(const char *name, bool needs_context) {
  calls[name]++;
  if (needs_context && !bound) return misused(std::string(name) + " without a context");
  if (refused[name]) return failed = name, refused[name];
  if (--countdown != 0) return needs_context ? sticky : 0;
  failed = name;
  if (failure / 100 == 7) sticky = failure;
  return failure;
}
#define QUERY std::lock_guard<std::recursive_mutex> held(lock); if (int status = enter(__func__, false)) return status
#define CALL std::lock_guard<std::recursive_mutex> held(lock); if (int status = enter(__func__, true)) return status
#define FREE(kind) std::lock_guard<std::recursive_mutex> held(lock); int status = enter(__func__, true); live[kind]--

int issue(Stream *stream, std::function<void()> work) {
  if (!stream) return misused("the null stream");
  if (!stream->capture) return work(), 0;
  if (!pthread_equal(stream->capture->thread, pthread_self())) return misused("a capture changed threads");
  return stream->capture->work.push_back(work), 0;
}

bool is_allocated(Handle address, size_t size) {
  auto after = allocations.upper_bound(address);
  return after != allocations.begin() && (--after, address + size <= after->first + after->second);
}

// An allocation ends at a page that faults, with canaries in the gap that its alignment leaves.
size_t padded(size_t size) { return (size + 255) / 256 * 256; }
size_t pages(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }

int allocate(Handle *address, size_t size) {
  if (size > MEMORY - allocated) return OUT_OF_MEMORY;
  char *base = (char *)mmap(nullptr, pages(size) + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
  mprotect(base, pages(size), PROT_READ | PROT_WRITE);
  memset(base, CANARY, pages(size));
  *address = (Handle)base + pages(size) - padded(size);
  allocations[*address] = size, allocated += size, live["memory"]++;
  return 0;
}

void deallocate(Handle address) {
  if (!allocations.count(address)) return (void)misused("a double free");
  size_t size = allocations[address];
  char *base = (char *)(address / PAGE * PAGE);
  auto intact = [](char *from, char *to) { return std::count(from, to, CANARY) == to - from; };
  if (!intact(base, (char *)address) || !intact((char *)address + size, base + pages(size))) misused("a write outside an allocation");
  munmap(base - PAGE, pages(size) + 2 * PAGE);
  allocations.erase(address), allocated -= size;
}

// A switch between fibers is a jump, since swapcontext makes a system call.
typedef void *Resumption[5];
__attribute__((noinline)) void resume(Resumption to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) void switch_to(Resumption to, Resumption from) { if (!__builtin_setjmp(from)) resume(to); }

// Block runs the threads of one block as fibers. A fiber whose thread ends takes
// the next one, so a kernel without barriers needs no switches.
struct Block {
  static constexpr size_t STACK = 64 << 10;
  struct Barrier { int expected, arrived = 0, round = 0; };
  struct Fiber { Resumption context; int thread; Barrier *awaited; int round; bool ended; };

  Machine machine;
  Kernel kernel;
  const void *params;
  int threads, started, current;
  Barrier all, warps[32];
  Words words[32][2][32];
  Fiber fibers[1024];
  Resumption scheduler;
  alignas(1024) char shared[232 << 10];
  char *stacks = (char *)mmap(nullptr, 1024 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

  void become(int thread) {
    Dim size = machine.block_size;
    machine.thread = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  }
  static void open(Barrier &b) { if (b.arrived > 0 && b.arrived >= b.expected) b.arrived = 0, b.round++; }
  void wait(Barrier &b) {
    Fiber &f = fibers[current];
    f.awaited = &b, f.round = b.round, b.arrived++;
    open(b);
    if (b.round == f.round) switch_to(scheduler, f.context);
    become(f.thread);
  }
  void work() {
    for (Fiber &f = fibers[current]; !(f.ended = started == threads);) {
      become(f.thread = started++);
      kernel(&machine, params);
      all.expected--; // a warp's barrier keeps waiting: all 32 lanes must take part in an exchange
      open(all);
    }
    resume(scheduler);
  }
  void start_fiber();
  void run();
} block;

__attribute__((noinline)) void Block::start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + current * STACK, 0, STACK}, context.uc_link = nullptr;
  makecontext(&context, [] { block.work(); }, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void Block::run() {
  started = 0, all = {threads};
  for (Barrier &warp : warps) warp = {32};
  int count = 0;
  for (bool moved = true; moved;) {
    moved = false;
    for (current = 0; current < count || started < threads; current++) {
      Fiber &f = fibers[current];
      if (current < count && (f.ended || f.awaited->round == f.round)) continue;
      moved = true;
      if (current == count) count++, start_fiber();
      else switch_to(f.context, scheduler);
    }
  }
  if (all.expected != 0) misused("threads wait at a barrier that others never reach");
}

void run_grid(Kernel kernel, Dim grid, Dim size, size_t shared, const void *params) {
  // Dynamic shared memory starts as NaN, and must stay so beyond what the launch has asked for.
  if (shared > 0) memset(block.shared, 0xff, sizeof(block.shared));
  block.kernel = kernel, block.params = params, block.threads = size.x * size.y * size.z;
  block.machine = {{}, {}, size, grid, [] { block.wait(block.all); }, [](const void *own, int bytes) -> const Words * {
    int thread = block.fibers[block.current].thread;
    Words *words = block.words[thread / 32][block.warps[thread / 32].round % 2];
    memcpy(words[thread % 32], own, bytes);
    block.wait(block.warps[thread / 32]);
    return words;
  }, block.shared};
  for (unsigned i = grid.x * grid.y * grid.z; i-- > 0;) { // backwards, since a GPU promises no order
    block.machine.block = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
    block.run();
  }
  char *beyond = block.shared + shared;
  if (shared > 0 && (*beyond != '\xff' || memcmp(beyond, beyond + 1, sizeof(block.shared) - shared - 1) != 0)) misused("a write beyond shared memory");
}

struct LaunchConfig { Dim grid, block; unsigned shared; Stream *stream; };
struct Module { void *library; };
}  // namespace

extern "C" {
const char *fake_ask(const char *text) {
  std::lock_guard<std::recursive_mutex> held(lock);
  std::istringstream in(text);
  std::string command, name, answer;
  in >> command;
  if (command == "fail") in >> countdown >> failure, failed = "";
  if (command == "devices") in >> devices;
  if (command == "refuse" && in >> name) in >> refused[name], failed = "";
  if (command == "integrated") in >> integrated;
  if (command == "busy") in >> busy;
  if (command == "failed") answer = failed;
  if (command == "misuse") answer = misuse;
  if (command == "count" && in >> name) answer = std::to_string(calls[name]);
  for (auto &[kind, count] : live)
    if (command == "live" && count != 0) answer += kind + "=" + std::to_string(count) + " ";
  return strdup(answer.c_str());
}

int fake_enter(const char *name) { std::lock_guard<std::recursive_mutex> held(lock); return enter(name, false); }
int fake_issue(Stream *s, std::function<void()> *work) { std::lock_guard<std::recursive_mutex> held(lock); return issue(s, *work); }

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int status, const char **name) { return *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_SCRIPTED", 0; }
int cuGetProcAddress_v2(const char *name, void **address) {
  Dl_info self;
  dladdr((void *)cuDriverGetVersion, &self);
  return *address = dlsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name), 0;
}

int cuInit() { QUERY; return devices ? 0 : NO_DEVICE; }
int cuDeviceGetCount(int *count) { QUERY; return *count = devices, 0; }
int cuDeviceGet(int *device, int ordinal) { QUERY; return *device = ordinal, 0; }
int cuDeviceGetName(char *name) { QUERY; return strcpy(name, "Emulated GPU"), 0; }
int cuDeviceGetUuid(char *id, int device) { QUERY; return memset(id, 0, 16), id[15] = device, 0; }
int cuDeviceTotalMem(size_t *bytes) { QUERY; return *bytes = MEMORY, 0; }
int cuDeviceGetAttribute(int *value, int attribute) {
  QUERY;
  return *value = std::map<int, int>{{16, 2}, {18, integrated}, {38, 1 << 20}, {75, 8}, {76, 0}, {97, 163 << 10}, {115, 1}}[attribute], 0;
}
int cuDevicePrimaryCtxRetain(Handle *context, int device) { QUERY; return live["context"]++, *context = device + 1, 0; }
int cuDevicePrimaryCtxRelease() { live["context"]--; QUERY; return 0; }
int cuCtxSetCurrent(Handle context) { return bound = context, 0; }

int cuMemGetInfo(size_t *free, size_t *total) { CALL; return *free = (MEMORY - allocated) >> 10 * integrated, *total = MEMORY, 0; }
int cuDeviceGetDefaultMemPool(Handle *pool) { CALL; return *pool = 1, 0; }
int cuMemPoolSetAttribute() { CALL; return 0; }
int cuMemPoolTrimTo() { CALL; return 0; }
int cuMemAlloc(Handle *address, size_t size) { CALL; return allocate(address, size); }
int cuMemAllocAsync(Handle *address, size_t size) { CALL; return allocate(address, size); }
int cuMemFree(Handle address) { FREE("memory"); return deallocate(address), status; }
int cuMemFreeAsync(Handle address) { FREE("memory"); return deallocate(address), status; }
int cuMemHostAlloc(void **address, size_t size) { CALL; return live["pinned"]++, *address = malloc(size), 0; }
int cuMemFreeHost(void *address) { FREE("pinned"); return free(address), status; }

// A reserved range is one allocation, as long as the part that has been given access. A handle is its memory's size.
int cuMemGetAllocationGranularity(size_t *granule) { CALL; return *granule = 2 << 20, 0; }
int cuMemAddressReserve(Handle *address, size_t size) {
  CALL;
  *address = (Handle)mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return allocations[*address] = 0, live["mapping"]++, 0;
}
int cuMemAddressFree(Handle address, size_t size) { FREE("mapping"); return allocations.erase(address), munmap((void *)address, size), status; }
int cuMemCreate(Handle *memory, size_t size) {
  CALL;
  if (size % (2 << 20)) return misused("memory that is no multiple of the granule");
  return size > MEMORY - allocated ? OUT_OF_MEMORY : (live["mappable"]++, *memory = size, 0);
}
int cuMemRelease() { FREE("mappable"); return status; }
int cuMemMap(Handle, size_t size, size_t, Handle memory) {
  CALL;
  return size != memory ? misused("a part of a handle was mapped") : (live["mapped"]++, allocated += size, 0);
}
int cuMemSetAccess(Handle address, size_t size) {
  CALL;
  auto &[base, usable] = *--allocations.upper_bound(address);
  if (address != base + usable) return misused("a mapping with a gap");
  return mprotect((void *)address, size, PROT_READ | PROT_WRITE), usable += size, 0;
}
int cuMemUnmap(Handle address, size_t size) {
  FREE("mapped");
  auto &[base, usable] = *--allocations.upper_bound(address);
  return mprotect((void *)address, size, PROT_NONE), usable = std::min<size_t>(usable, address - base), allocated -= size, status;
}

int cuMemcpyHtoDAsync(Handle to, void *from, size_t size, Stream *s) {
  CALL;
  return is_allocated(to, size) ? issue(s, [=] { memcpy((void *)to, from, size); }) : misused("a copy to nowhere");
}
int cuMemcpyDtoHAsync(void *to, Handle from, size_t size, Stream *s) {
  CALL;
  return is_allocated(from, size) ? issue(s, [=] { memcpy(to, (void *)from, size); }) : misused("a copy from nowhere");
}
int cuMemcpyDtoDAsync(Handle to, Handle from, size_t size, Stream *s) {
  CALL;
  if (!is_allocated(to, size) || !is_allocated(from, size)) return misused("a copy outside allocations");
  return issue(s, [=] { memcpy((void *)to, (void *)from, size); });
}
int cuMemsetD8Async(Handle to, unsigned char value, size_t size, Stream *s) {
  CALL;
  return is_allocated(to, size) ? issue(s, [=] { memset((void *)to, value, size); }) : misused("a fill of nowhere");
}

int cuStreamCreate(Stream **s, unsigned flags) { CALL; return flags != 1 ? misused("a blocking stream") : (live["stream"]++, *s = new Stream, 0); }
int cuStreamDestroy(Stream *s) { FREE("stream"); return delete s, status; }
int cuStreamQuery(Stream *s) { CALL; return s->capture ? misused("a query of a capturing stream") : busy ? NOT_READY : 0; }
int cuStreamSynchronize(Stream *s) { CALL; return !s || s->capture ? misused("a wait for the null stream or a capture") : 0; }
int cuEventCreate(Handle *e) { CALL; return live["event"]++, *e = next_event++, 0; }
int cuEventDestroy(Handle e) { FREE("event"); return events.erase(e), status; }
int cuEventRecord(Handle e, Stream *s) { CALL; return events[e] = s->capture, 0; }
int cuEventElapsedTime(float *ms, Handle from, Handle to) { CALL; return *ms = (to - from) / 1000.0f, 0; }

static std::multimap<Capture *, Stream *> capturing;
int cuStreamWaitEvent(Stream *s, Handle e) {
  CALL;
  if (!events.count(e)) return misused("a wait for an event that was never recorded");
  if (events[e] && !s->capture) capturing.insert({s->capture = events[e], s});
  return 0;
}
int cuStreamBeginCapture(Stream *s, int mode) {
  CALL;
  if (mode != 1) return misused("a capture that is not thread-local");
  return capturing.insert({s->capture = new Capture{{}, pthread_self()}, s}), 0;
}
int cuStreamEndCapture(Stream *s, Work **graph) {
  std::lock_guard<std::recursive_mutex> held(lock);
  int status = enter(__func__, true);
  Capture *capture = s->capture;
  if (status == 0) *graph = new Work(capture->work), live["graph"]++;
  for (auto [first, last] = capturing.equal_range(capture); first != last; first++) first->second->capture = nullptr;
  for (auto &event : events) if (event.second == capture) event.second = nullptr;
  return capturing.erase(capture), delete capture, status;
}
int cuGraphInstantiateWithFlags(Work **instance, Work *graph) { CALL; return live["graph"]++, *instance = new Work(*graph), 0; }
int cuGraphDestroy(Work *graph) { FREE("graph"); return delete graph, status; }
int cuGraphExecDestroy(Work *graph) { FREE("graph"); return delete graph, status; }
int cuGraphLaunch(Work *graph, Stream *s) { CALL; return issue(s, [=] { for (auto &work : *graph) work(); }); }

int cuModuleLoadData(Module **m, const char *path) {
  CALL;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return library ? (live["module"]++, *m = new Module{library}, 0) : misused(dlerror());
}
int cuModuleUnload(Module *m) { FREE("module"); return dlclose(m->library), delete m, status; }
int cuModuleGetFunction(void **f, Module *m, const char *name) {
  CALL;
  return (*f = dlsym(m->library, name)) ? refused[name] : misused("an unknown kernel");
}
int cuFuncSetAttribute() { CALL; return 0; }
int cuTensorMapEncodeTiled() { return misused("a tensor map before sm_90"); }
int cuTensorMapEncodeIm2col() { return misused("a tensor map before sm_90"); }

int cuLaunchKernelEx(const LaunchConfig *config, Kernel kernel, void **params) {
  CALL;
  Dim grid = config->grid, size = config->block;
  int threads = size.x * size.y * size.z;
  if (threads % 32 != 0 || threads > kernel(nullptr, nullptr)) return misused("a block beyond the kernel's bounds");
  std::string copy((char *)params[0], kernel(nullptr, params[0]));
  size_t shared = config->shared;
  return issue(config->stream, [=] { run_grid(kernel, grid, size, shared, copy.data()); });
}
}
