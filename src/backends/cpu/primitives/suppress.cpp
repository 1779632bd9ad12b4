#include <algorithm>

#include "backends/cpu/primitives/primitives.h"

namespace temper::cpu {
namespace {

struct Box {
  float low[2];
  float high[2];
};

struct KeptBox {
  Box box;
  int32_t label;
};

float intersection_over_union(const Box& a, const Box& b, float side_offset) {
  float intersection = 1;
  float area_a = 1;
  float area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float side = std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]) + side_offset;
    if (!(side > 0)) return 0;
    intersection *= side;
    area_a *= a.high[axis] - a.low[axis] + side_offset;
    area_b *= b.high[axis] - b.low[axis] + side_offset;
  }
  return intersection / (area_a + area_b - intersection);
}

class SuppressLaunch final : public HostLaunch {
 public:
  SuppressLaunch(const Host& host, const Suppress& op, const Operand& boxes, const Bindings& bindings)
      : host_(host),
        op_(op),
        count_(boxes.shape[1]),
        limit_(std::clamp<int64_t>(op.limit.evaluate(bindings), 0, count_)),
        tasks_(split_into_tasks(host, boxes.shape[0],
                                static_cast<double>(boxes.element_count()) * static_cast<double>(limit_))),
        kept_(workspace_.add<KeptBox>(limit_, host.threads())) {}

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t group = tasks_.begin(task); group < tasks_.end(task); ++group) {
        suppress(arguments, group * count_, kept_.in<KeptBox>(arguments.workspace, thread));
      }
    });
  }

 private:
  void suppress(const Arguments& arguments, int64_t first, KeptBox* kept) const {
    const Box* boxes = static_cast<const Box*>(arguments.inputs[0]) + first;
    const int32_t* labels = static_cast<const int32_t*>(arguments.inputs[1]) + first;
    float threshold = *static_cast<const float*>(arguments.inputs[2]);
    bool* is_kept = static_cast<bool*>(arguments.outputs[0]) + first;
    int64_t kept_count = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const auto hides = [&](const KeptBox& earlier) {
        if (earlier.label != labels[i]) return false;
        const float ratio = intersection_over_union(earlier.box, boxes[i], static_cast<float>(op_.side_offset));
        return ratio > threshold || (op_.drop_equal && ratio == threshold);
      };
      is_kept[i] = labels[i] >= 0 && kept_count < limit_ && std::none_of(kept, kept + kept_count, hides);
      if (!is_kept[i]) continue;
      kept[kept_count++] = {boxes[i], labels[i]};
      if (threshold > 0.5F) threshold *= static_cast<float>(op_.threshold_decay);
    }
  }

  const Host& host_;
  const Suppress& op_;
  int64_t count_;
  int64_t limit_;
  Partition tasks_;
  Region kept_;
};

}  // namespace

std::unique_ptr<Launch> bind_suppress(const Host& host, const Suppress& op, const Operand& boxes,
                                      const Bindings& bindings) {
  return std::make_unique<SuppressLaunch>(host, op, boxes, bindings);
}

}  // namespace temper::cpu
