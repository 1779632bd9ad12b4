#include "backends/cpu/gemm/conv_rows.h"

#include <algorithm>

namespace temper::cpu {

Runs Runs::of(const ConvGeometry& conv) {
  constexpr int64_t kFewChannels = 16;
  const ConvAxis& width = conv.width();
  if (conv.groups == 1 && !conv.is_transposed && width.dilation == 1 && width.kernel > 1 &&
      conv.input_channels <= kFewChannels) {
    return {conv.taps() / width.kernel, width.kernel * conv.input_channels, true};
  }
  return {conv.taps(), conv.input_channels / conv.groups};
}

ConvRows::ConvRows(const ConvGeometry& conv, int64_t most_rows, int threads, WorkspaceLayout& workspace)
    : conv_(conv), runs_(Runs::of(conv)), zeros_(runs_.length * conv.groups) {
  const int64_t entries = checked_mul(most_rows, runs_.count);
  table_ = workspace.add<const float*>(entries, threads);
  if (runs_.span_width) copies_ = workspace.add<float>(checked_mul(entries, runs_.length), threads);
}

int64_t ConvRows::source(const ConvAxis& axis, int64_t position, int64_t tap) const {
  int64_t place = axis.source(position, tap);
  if (conv_.is_transposed) {
    const int64_t spread = position + axis.pad_before - tap * axis.dilation;
    place = spread % axis.stride == 0 ? spread / axis.stride : -1;
  }
  return axis.contains(place) ? place : -1;
}

void ConvRows::fill_taps(const float* line, int64_t first_x, int64_t count, const float** table,
                         int64_t table_stride) const {
  for (int64_t tap = 0; tap < conv_.width().kernel; ++tap, table += table_stride) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t x = source(conv_.width(), first_x + i, tap);
      table[i] = line == nullptr || x < 0 ? zeros_.data() : line + x * conv_.input_channels;
    }
  }
}

void ConvRows::fill_spans(const float* line, int64_t first_x, int64_t count, const float** table,
                          float*& copies) const {
  if (line == nullptr) {
    std::fill_n(table, count, zeros_.data());
    return;
  }
  const int64_t line_length = conv_.width().input * conv_.input_channels;
  const int64_t step = conv_.width().stride * conv_.input_channels;
  const int64_t length = runs_.length;
  int64_t start = conv_.width().source(first_x, 0) * conv_.input_channels;
  for (int64_t i = 0; i < count; ++i, start += step) {
    if (start >= 0 && start + length <= line_length) {
      table[i] = line + start;
      continue;
    }
    table[i] = copies;
    for (int64_t k = start; k < start + length; ++k) *copies++ = k >= 0 && k < line_length ? line[k] : 0;
  }
}

Rows ConvRows::find(const float* x, int64_t first_row, int64_t rows, void* workspace, int thread) const {
  const auto& [depth, height, width] = conv_.axes;
  const float** const table = table_.in<const float*>(workspace, thread);
  float* copies = copies_.in<float>(workspace, thread);
  for (int64_t done = 0, count = 0; done < rows; done += count) {
    const int64_t first_x = (first_row + done) % width.output;
    const int64_t output_line = (first_row + done) / width.output;
    const int64_t plane = output_line / height.output;
    count = std::min(rows - done, width.output - first_x);
    const float** entries = table + done;
    for (int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
      const int64_t z = source(depth, plane % depth.output, tap_z);
      const int64_t first_line = (plane / depth.output * depth.input + z) * height.input;
      for (int64_t tap_y = 0; tap_y < height.kernel; ++tap_y) {
        const int64_t y = source(height, output_line - plane * height.output, tap_y);
        const float* line = z < 0 || y < 0 ? nullptr : x + (first_line + y) * width.input * conv_.input_channels;
        if (runs_.span_width) {
          fill_spans(line, first_x, count, entries, copies);
          entries += rows;
        } else {
          fill_taps(line, first_x, count, entries, rows);
          entries += rows * width.kernel;
        }
      }
    }
  }
  return {.count = rows, .stride = rows, .table = table, .taps = runs_.count};
}

}  // namespace temper::cpu
