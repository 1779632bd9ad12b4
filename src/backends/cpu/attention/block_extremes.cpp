#include "backends/cpu/attention/block_extremes.h"

#include <algorithm>
#include <cmath>

namespace temper::cpu {

BlockExtremes::BlockExtremes(const Host& host, const HeadMatrices& matrices, int64_t block_rows, Partition columns,
                             WorkspaceLayout& workspace)
    : host_(host),
      matrices_(matrices),
      block_rows_(block_rows),
      distinct_rows_(matrices.has_equal_rows() ? 1 : matrices.rows()),
      row_blocks_(ceil_div(distinct_rows_, block_rows)),
      columns_(columns),
      tasks_(split_into_tasks(host, checked_mul(matrices.count(), blocks_each()),
                              static_cast<double>(matrices.count() * distinct_rows_ * columns.count) / 4)),
      extremes_(workspace.add<Extremes>(tasks_.count)),
      scratch_(workspace.add<float>(block_rows * columns.largest(), host.threads())) {}

void BlockExtremes::find(const Arguments& arguments) const {
  const auto extremes_of = block_softmax_kernels(host_.instructions).extremes;
  host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
    for (int64_t index = tasks_.begin(task); index < tasks_.end(task); ++index) {
      const int64_t first_row = index / columns_.parts % row_blocks_ * block_rows_;
      const int64_t part = index % columns_.parts;
      const MatrixBlock block{first_row, std::min(block_rows_, distinct_rows_ - first_row), columns_.begin(part),
                              columns_.size(part)};
      extremes_.in<Extremes>(arguments.workspace)[index] = extremes_of(
          matrices_.read(arguments, index / blocks_each(), block, scratch_.in<float>(arguments.workspace, thread)),
          block.columns);
    }
  });
}

Extremes BlockExtremes::at(void* workspace, int64_t head, int64_t row_block, int64_t column_block) const {
  return extremes_.in<Extremes>(
      workspace)[matrices_.matrix_of(head) * blocks_each() + row_block % row_blocks_ * columns_.parts + column_block];
}

double BlockExtremes::magnitude(void* workspace, int64_t head) const {
  double largest = 0;
  for (const Extremes& block :
       std::span(extremes_.in<Extremes>(workspace) + matrices_.matrix_of(head) * blocks_each(), blocks_each())) {
    if (std::isnan(block.least)) return NAN;
    largest = std::max(largest, magnitude_of(block));
  }
  return largest;
}

bool BlockExtremes::has_block_below(void* workspace, float limit) const {
  return std::ranges::any_of(std::span(extremes_.in<Extremes>(workspace), tasks_.count),
                             [&](const Extremes& block) { return block.greatest < limit; });
}

double magnitude_of(const Extremes& extremes) {
  return std::max(std::abs(extremes.least), std::abs(extremes.greatest));
}

}  // namespace temper::cpu
