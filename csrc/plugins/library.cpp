// The two ways into TensorRT: IPluginRegistry::loadLibrary asks for the creators, and a plain dlopen or LD_PRELOAD
// makes the library register them itself.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>

#include "plugins/plugin.h"

#define YOLORT_EXPORT extern "C" __attribute__((visibility("default")))

namespace yolort::plugins {
namespace {

std::atomic<ILoggerFinder*> logger_finder;

const std::array<IPluginCreatorInterface*, 7>& creators() {
  static const std::array all{decode_creator(), nms_creator(),         nms_version_1_creator(), gather_creator(),
                              masks_creator(),  region_loss_creator(), aligned_loss_creator()};
  return all;
}

// The registry's layout differs between major versions, so only that of the headers will do.
IPluginRegistry* registry_in(void* library) {
  const auto version = reinterpret_cast<int32_t (*)()>(dlsym(library, "getInferLibVersion"));
  const auto registry = reinterpret_cast<IPluginRegistry* (*)()>(dlsym(library, "getPluginRegistry"));
  return version && registry && version() / 10000 == NV_TENSORRT_MAJOR ? registry() : nullptr;
}

// Of the TensorRT that the process has; failing that, of the one that it will load later, as Triton does.
IPluginRegistry* find_registry() {
  if (IPluginRegistry* registry = registry_in(RTLD_DEFAULT)) return registry;
  for (int flags : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libnvinfer.so.", "libnvinfer_lean.so."}) {
      void* library = dlopen((name + std::to_string(NV_TENSORRT_MAJOR)).c_str(), RTLD_LAZY | flags);
      if (library) return registry_in(library);
    }
  }
  return nullptr;
}

std::atomic<IPluginRegistry*> registered_with = guarded<IPluginRegistry*>("yolort", nullptr, [] {
  IPluginRegistry* registry = find_registry();
  for (IPluginCreatorInterface* creator : creators()) {
    if (registry) registry->registerCreator(*creator, kNamespace);
  }
  return registry;
});

}  // namespace

void log_error(const char* plugin, const char* message) noexcept {
  char line[512];
  std::snprintf(line, sizeof(line), "%s: %s", plugin, message);
  ILoggerFinder* finder = logger_finder;
  if (ILogger* logger = finder ? finder->findLogger() : nullptr) return logger->log(ILogger::Severity::kERROR, line);
  std::fprintf(stderr, "%s\n", line);
}

YOLORT_EXPORT void setLoggerFinder(ILoggerFinder* finder) { logger_finder = finder; }

// loadLibrary fails on creators that are registered already, so the library withdraws them first.
YOLORT_EXPORT IPluginCreatorInterface* const* getCreators(int32_t& count) {
  if (IPluginRegistry* registry = registered_with.exchange(nullptr)) {
    for (IPluginCreatorInterface* creator : creators()) registry->deregisterCreator(*creator);
  }
  count = creators().size();
  return creators().data();
}

YOLORT_EXPORT int32_t yolort_tensorrt_major() { return NV_TENSORRT_MAJOR; }

}  // namespace yolort::plugins
