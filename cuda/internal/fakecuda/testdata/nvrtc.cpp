// A stand-in for NVRTC. Its "cubin" is the path of a shared object that g++ has built from the source.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

#include "beside.h"

#define CALL if (int status = fake_enter(__func__)) return status

struct Program { std::string source, image, log; };

static int give(const std::string &text, char *to) {
  memcpy(to, text.c_str(), text.size() + 1);
  return 0;
}

extern "C" {
int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0; }
const char *nvrtcGetErrorString(int status) { return status == 6 ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_SCRIPTED"; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int *archs) { return *archs = 80, 0; }
int nvrtcCreateProgram(Program **p, const char *source) { CALL; return *p = new Program{source}, 0; }
int nvrtcDestroyProgram(Program **p) { return delete *p, 0; }
int nvrtcGetProgramLogSize(Program *p, size_t *size) { return *size = p->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program *p, char *to) { return give(p->log, to); }
int nvrtcGetCUBINSize(Program *p, size_t *size) { CALL; return *size = p->image.size() + 1, 0; }
int nvrtcGetCUBIN(Program *p, char *to) { CALL; return give(p->image, to); }
int nvrtcGetPTXSize(Program *p, size_t *size) { return nvrtcGetCUBINSize(p, size); }
int nvrtcGetPTX(Program *p, char *to) { return give(p->image, to); }

int nvrtcCompileProgram(Program *p) {
  CALL;
  static std::atomic<int> count;
  p->image = FOLDER "/" + std::to_string(std::hash<std::string>()(p->source)) + ".so";
  if (access(p->image.c_str(), R_OK) == 0) return 0;
  std::string stem = p->image + std::to_string(getpid()) + "-" + std::to_string((size_t)&count + count++);
  std::ofstream(stem + ".cpp") << p->source;
  // A GPU faults on a misaligned access, so the emulated kernel traps on one.
  std::string command = "g++ -std=c++17 -w -shared -fPIC -fno-gnu-unique -fno-strict-aliasing -ffp-contract=off -fno-exceptions "
      "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error -nostdlib -include '" FOLDER "/emulator.h' -o '" +
      stem + "' '" + stem + ".cpp' -lm -lgcc 2>'" + stem + ".log'";
  int status = system(command.c_str());
  p->log = (std::stringstream() << std::ifstream(stem + ".log").rdbuf()).str();
  unlink((stem + ".log").c_str());
  if (status != 0) return 6;
  unlink((stem + ".cpp").c_str());
  return rename(stem.c_str(), p->image.c_str());
}
}
