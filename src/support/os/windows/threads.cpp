#include "support/os/threads.h"

#include <array>
#include <new>

#include "support/os/library.h"
#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

/// For those that MinGW's headers do not declare. Null if this Windows lacks it.
template <class Function>
Function* system_function(const wchar_t* library, const char* name) {
  return reinterpret_cast<Function*>(find_symbol(GetModuleHandleW(library), name));
}

}  // namespace

void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::optional<std::chrono::milliseconds> longest) {
  WaitOnAddress(&word, &value, sizeof value, longest ? static_cast<DWORD>(longest->count()) : INFINITE);
}

void wake_all(std::atomic<std::uint32_t>& word) { WakeByAddressAll(&word); }

void yield_core() { SwitchToThread(); }

void name_this_thread(const char* name) {
  static auto* const describe = system_function<HRESULT(HANDLE, PCWSTR)>(L"kernelbase.dll", "SetThreadDescription");
  std::array<wchar_t, 16> utf16{};  // Nothing may throw at the start of a thread.
  MultiByteToWideChar(CP_UTF8, 0, name, -1, utf16.data(), utf16.size() - 1);
  if (describe != nullptr) describe(GetCurrentThread(), utf16.data());
}

// A process that exits loses its other threads before the static objects of its DLLs are destroyed.
int thread_generation() {
  static auto* const is_exiting = system_function<BOOLEAN()>(L"ntdll.dll", "RtlDllShutdownInProgress");
  return is_exiting != nullptr && is_exiting() ? 1 : 0;
}

ThreadSlot::ThreadSlot(void (*destroy)(void*)) : key_(FlsAlloc(destroy)) {
  if (key_ == FLS_OUT_OF_INDEXES) throw std::bad_alloc();
}

void* ThreadSlot::get() const { return FlsGetValue(key_); }

bool ThreadSlot::set(void* value) const { return FlsSetValue(key_, value); }

}  // namespace temper::os
