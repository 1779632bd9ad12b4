#include "backends/cuda/libraries/cudnn_api.h"

#include <algorithm>

#include "backends/cuda/libraries/library_tactic.h"

namespace temper::cuda::cudnn {
namespace {

using Status = int;

struct Api {
  Status (*create)(void** handle);
  Status (*set_stream)(void* handle, CUstream);
  const char* (*status_text)(Status);
  Status (*create_descriptor)(Kind, void**);
  Status (*destroy_descriptor)(void*);
  Status (*set)(void*, Attribute, Type, int64_t count, const void* values);
  Status (*get)(void*, Attribute, Type, int64_t most, int64_t* count, void* values);
  Status (*finalise)(void*);
  Status (*execute)(void* handle, void* plan, void* pack);
};

const Api& api() {
  static const Api loaded = [] {
    const Library& library = open_library(LibraryId::kCudnn);
    Api table{};
    library.load(table.create, "cudnnCreate");
    library.load(table.set_stream, "cudnnSetStream");
    library.load(table.status_text, "cudnnGetErrorString");
    library.load(table.create_descriptor, "cudnnBackendCreateDescriptor");
    library.load(table.destroy_descriptor, "cudnnBackendDestroyDescriptor");
    library.load(table.set, "cudnnBackendSetAttribute");
    library.load(table.get, "cudnnBackendGetAttribute");
    library.load(table.finalise, "cudnnBackendFinalize");
    library.load(table.execute, "cudnnBackendExecute");
    return table;
  }();
  return loaded;
}

void check(Status status) {
  if (status == 0) return;
  // The thousands give the family: 2 is a bad parameter, and 3 is "not supported".
  const bool is_refusal = status / 1000 == 2 || status / 1000 == 3;
  fail(is_refusal ? Code::kUnsupported : Code::kDevice, "cuDNN: {}", api().status_text(status));
}

std::vector<void*> raw_objects(const std::vector<Descriptor>& descriptors) {
  std::vector<void*> objects;
  for (const Descriptor& descriptor : descriptors) objects.push_back(descriptor.raw());
  return objects;
}

}  // namespace

Descriptor::Descriptor(Kind kind) {
  void* object = nullptr;
  check(api().create_descriptor(kind, &object));
  object_.reset(object, [](void* unused) {
    if (!process_is_exiting()) api().destroy_descriptor(unused);
  });
}

Descriptor& Descriptor::set(Attribute attribute, Type type, int64_t count, const void* values) {
  check(api().set(raw(), attribute, type, count, values));
  return *this;
}

Descriptor& Descriptor::set(Attribute attribute, const Ints& values) {
  return set(attribute, Type::kInt64, std::ssize(values), values.data());
}

Descriptor& Descriptor::set_parts(Attribute attribute, const std::vector<Descriptor>& parts) {
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  return set(attribute, Type::kDescriptor, std::ssize(parts), static_cast<const void*>(raw_objects(parts).data()));
}

Descriptor& Descriptor::finalise() {
  check(api().finalise(raw()));
  return *this;
}

int64_t Descriptor::get_int(Attribute attribute) const {
  int64_t count = 0;
  int64_t value = 0;
  check(api().get(raw(), attribute, Type::kInt64, 1, &count, &value));
  return value;
}

std::vector<int> Descriptor::get_notes(Attribute attribute, Type type) const {
  int64_t count = 0;
  check(api().get(raw(), attribute, type, 0, &count, nullptr));
  std::vector<int> notes(count);
  if (count > 0) check(api().get(raw(), attribute, type, count, &count, notes.data()));
  notes.resize(std::min<size_t>(notes.size(), count));
  return notes;
}

std::vector<Descriptor> Descriptor::get_parts(Attribute attribute, Kind kind, int most) const {
  std::vector<Descriptor> parts;
  for (int i = 0; i < most; ++i) parts.emplace_back(kind).parts_ = {*this};
  int64_t count = 0;
  check(api().get(raw(), attribute, Type::kDescriptor, most, &count, static_cast<void*>(raw_objects(parts).data())));
  parts.erase(parts.begin() + std::min<int64_t>(count, most), parts.end());
  return parts;
}

Handle& Handle::of(const Gpu& gpu) {
  static std::mutex all_mutex;
  static auto* const handles = new std::map<int, Handle>;
  const std::lock_guard lock(all_mutex);
  Handle& handle = (*handles)[gpu.ordinal()];
  if (handle.raw == nullptr) {
    check(api().create(&handle.raw));
    watch_for_exit();
  }
  return handle;
}

// The handle's stream is reset afterwards, since it may be gone by the time the handle is next used.
void Handle::execute(const Descriptor& plan, const Descriptor& pack, CUstream stream) {
  const std::lock_guard lock(mutex);
  check(api().set_stream(raw, stream));
  const Status status = api().execute(raw, plan.raw(), pack.raw());
  api().set_stream(raw, nullptr);
  check(status);
}

}  // namespace temper::cuda::cudnn
