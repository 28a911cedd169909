// Device memory that one process allocates and others open, by CUDA's IPC.
//
// Either side keeps it until its process ends: freeing it while another has it open is undefined.
#pragma once

#include <string>
#include <utility>

#include "cuda/context.hpp"

namespace dlbench::cuda {

// The context must outlive the memory, whether or not a framework holds it too.
inline void keep(const PrimaryContext& context) {
  Context kept;
  DLBENCH_CUDA(cuDevicePrimaryCtxRetain, &kept, context.device());
}

// Gives the buffer's address, and the bytes of the handle by which another process opens it.
inline std::pair<DevicePointer, std::string> share_buffer(int ordinal, std::size_t bytes) {
  const PrimaryContext context(ordinal);
  DevicePointer buffer = 0;
  IpcHandle handle;
  try {
    context.enter([&] {
      DLBENCH_CUDA(cuMemAlloc, &buffer, bytes);
      DLBENCH_CUDA(cuIpcGetMemHandle, &handle, buffer);
    });
    keep(context);
  } catch (const Error&) {
    if (buffer) context.clean_up([&] { driver().cuMemFree(buffer); });
    throw;
  }
  return {buffer, std::string(handle.bytes, sizeof handle.bytes)};
}

inline DevicePointer open_buffer(int ordinal, const std::string& handle_bytes) {
  IpcHandle handle;
  if (handle_bytes.size() != sizeof handle.bytes) throw Error("that is no handle of a buffer");
  handle_bytes.copy(handle.bytes, sizeof handle.bytes);
  const PrimaryContext context(ordinal);
  DevicePointer buffer;
  context.enter([&] { DLBENCH_CUDA(cuIpcOpenMemHandle, &buffer, handle, kIpcLazyPeerAccess); });
  keep(context);
  return buffer;
}

}  // namespace dlbench::cuda
