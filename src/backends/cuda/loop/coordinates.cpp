#include "backends/cuda/loop/coordinates.h"

#include <algorithm>

namespace temper::cuda {
namespace {

// The unrolling limit, in instructions times lanes times iterations. More takes NVRTC long and overflows the
// instruction cache.
constexpr int64_t kMostUnrolledOperations = 2048;

}  // namespace

Coordinates::Coordinates(const Lanes& lanes, const Schedule& schedule, IndexPrinter& index, Writer& out)
    : lanes_(lanes), schedule_(schedule), index_(index), out_(out) {
  const auto name = [&](const std::vector<loop::Axis>& axes, char letter) {
    for (int i = 0; i < count_of(axes); ++i) {
      index.define(axes[i].variable, text("{}{}", letter, i), lanes.step_of(axes[i]));
    }
  };
  name(lanes.program().parallel, 'i');
  name(lanes.program().reduced, 'k');
  index.define(lanes.lane(), "lane");
}

std::vector<Coordinates::Digit> Coordinates::digits_of(const std::vector<loop::Axis>& axes) const {
  std::vector<Digit> digits;
  for (int i = count_of(axes) - 1; i >= 0; --i) digits.push_back({i, axes[i].extent, lanes_.step_of(axes[i])});
  return digits;
}

void Coordinates::print_axes(std::string_view flat, const std::vector<loop::Axis>& axes,
                             const std::vector<Digit>& digits, char letter) {
  std::vector<std::vector<std::string>> parts(axes.size());
  const std::string_view as_unsigned = fits_in_int(point_count(axes)) ? "u32" : "u64";
  // Nothing runs if a radix is 0, but the compiler would warn of the division.
  const auto divisor = [&](const Dim& dim) { return text("{}({})", as_unsigned, dim == 0 ? "1" : index_(dim)); };
  std::string rest = text("{}({})", as_unsigned, flat);
  for (const Digit& digit : digits) {
    const std::string value = &digit == &digits.back() ? rest : text("{} % {}", rest, divisor(digit.radix));
    const std::string_view type = index_type(axes[digit.axis].extent * lanes_.step_of(axes[digit.axis]));
    parts[digit.axis].push_back(text("{}({}){}", type, value, digit.step == 1 ? "" : text(" * {}", digit.step)));
    rest += " / " + divisor(digit.radix);
  }
  for (int i = 0; i < count_of(axes); ++i) out_.line("const auto {}{} = {};", letter, i, join(parts[i], " + "));
}

void Coordinates::print_point() {
  const auto& axes = lanes_.program().parallel;
  const Dim points = point_count(axes);
  const std::string_view type = index_type(points + schedule_.groups);
  const bool members_first = schedule_.along == Along::kReduced;
  const auto part_of_thread = [&](int count, bool is_first) -> std::string {
    if (count == 1) return "0";
    if (count == schedule_.block_threads()) return "threadIdx.x";
    return is_first ? text("threadIdx.x % {}", count) : text("threadIdx.x / {}", schedule_.block_threads() / count);
  };
  out_.line("const int member = {};", part_of_thread(schedule_.group_size, members_first));
  out_.line("const {0} position = {0}(blockIdx.x) * {1} + {2};", type, schedule_.groups,
            part_of_thread(schedule_.groups, !members_first));
  out_.line("const bool is_live = {};",
            provably(divisible(points, schedule_.groups)) ? "true" : "position < " + index_(points));
  out_.line("const {} point = is_live ? position : {};", type, index_(points - 1));

  std::vector<Digit> digits = digits_of(axes);
  if (schedule_.transpose_axis >= 0) {
    const int first_threads = threads_before_transpose(lanes_);
    const Digit last = digits[0];
    const auto turn = digits.end() - 1 - schedule_.transpose_axis;
    std::rotate(digits.begin(), turn, turn + 1);
    digits[1] = {last.axis, floor_div(last.radix, first_threads), last.step * first_threads};
    digits.insert(digits.begin(), {last.axis, first_threads, last.step});
  }
  print_axes("point", axes, digits, 'i');
}

bool Coordinates::is_worth_unrolling() const {
  const std::optional<int> trips = bounded_trips(schedule_, lanes_);
  const auto& code = lanes_.program().code;
  const int64_t inner = std::count_if(code.begin(), code.end(), [](const auto& i) { return i.is_inner; });
  return trips && point_count(lanes_.program().reduced).is_constant() &&
         *trips * inner * lanes_.width() <= kMostUnrolledOperations;
}

void Coordinates::print_steps(const std::function<void()>& print_body) {
  const auto& axes = lanes_.program().reduced;
  const Dim steps = point_count(axes);
  const int64_t stride = int64_t{schedule_.group_size} * schedule_.splits;
  const std::string first =
      schedule_.splits > 1 ? text("int(blockIdx.y) * {} + member", schedule_.group_size) : "member";
  if (schedule_.unroll || is_worth_unrolling()) {
    const int trips = kept_trips();
    out_.open("FOR_EACH(trip, {})", trips);
    out_.line("const int step = {} + trip * {};", first, stride);
    if (steps.is_constant() && steps != trips * stride) {
      out_.line("if (trip == {} && step >= {}) continue;", trips - 1, index_(steps));
    } else if (!steps.is_constant()) {
      out_.line("if (step >= {}) continue;", index_(steps));
    }
  } else {
    if (count_of(lanes_.program().code) * lanes_.width() * 4 <= kMostUnrolledOperations) out_.line("#pragma unroll 4");
    out_.open("for ({} step = {}; step < {}; step += {})", index_type(steps + 4 * stride), first, index_(steps),
              stride);
  }
  print_axes("step", axes, digits_of(axes), 'k');
  print_body();
  out_.close();
}

}  // namespace temper::cuda
