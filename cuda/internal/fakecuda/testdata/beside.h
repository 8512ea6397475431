// What the fake driver does for the other libraries in its folder, so that one script counts and fails the calls of all.
#include <dlfcn.h>

#include <functional>
#include <string>

static void *driver_symbol(const char *name) {
  Dl_info self;
  dladdr((void *)driver_symbol, &self);
  std::string path = self.dli_fname;
  return dlsym(dlopen((path.substr(0, path.rfind('/')) + "/libcuda.so.1").c_str(), RTLD_LAZY), name);
}

// fake_enter returns the status that a call is told to fail with, or 0.
static int fake_enter(const char *call) { return ((int (*)(const char *))driver_symbol("fake_enter"))(call); }

static int fake_issue(void *stream, std::function<void()> work) {
  return ((int (*)(void *, std::function<void()> *))driver_symbol("fake_issue"))(stream, &work);
}
