// A length with a large prime factor is transformed by Bluestein's method: with `chirp(k) = exp(-i pi k^2 / length)`,
// the result is `chirp` times the convolution of `x * chirp` with the chirp's conjugate, which FFTs of a longer length
// compute. Nothing that grows with the length is kept between runs, since a context binds many lengths.
#include "backends/cpu/primitives/four_step_fft.h"
#include "backends/cpu/primitives/primitives.h"

namespace temper::cpu {
namespace {

int64_t fft_length_for(int64_t length) {
  constexpr int64_t kLongest = int64_t{1} << 36;
  if (length > kLongest) fail(Code::kOutOfMemory, "a Fourier transform of {} samples does not fit in memory", length);
  if (fft_radices(length)) return length;
  const int64_t least = 2 * length - 1;
  int64_t best = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 7, 9, 15, 25}) {
    const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(least, odd))));
    best = std::min(best, odd * std::max<int64_t>(power, 16));
  }
  return best;
}

template <class T>
class DftLaunch final : public HostLaunch {
 public:
  DftLaunch(const Host& host, const Dft& op, const Operand& input, const Bindings& bindings)
      : host_(host),
        rows_(input.shape[0]),
        parts_in_(input.shape[2]),
        samples_(parts_in_ == 0 ? 0 : input.shape[1]),
        length_(std::max<int64_t>(1, op.length.evaluate(bindings))),
        count_(op.count.evaluate(bindings)),
        parts_out_(op.parts),
        is_inverse_(op.is_inverse),
        fft_(host.instructions, fft_length_for(length_)) {
    const auto row_cycles = kCyclesPerSample * static_cast<double>(fft_.length());
    // Threads share each row if rows are long, and too few to go round evenly.
    shares_each_row_ = fft_.length() >= kShortestShared && rows_ < 4 * host.threads() && rows_ % host.threads() != 0;
    row_tasks_ =
        shares_each_row_ ? Partition{rows_, 1} : split_into_tasks(host, rows_, row_cycles * static_cast<double>(rows_));
    const int64_t copies = std::min<int64_t>(row_tasks_.parts, host.threads());
    signal_ = workspace_.add<T>(fft_.length() + FourStepFft<T>::kSlack, 2 * copies);
    middle_ = workspace_.add<T>(fft_.middle_elements(), 2 * copies);
    scratch_ = workspace_.add<T>(fft_.scratch_elements(), shares_each_row_ ? host.threads() : copies);
    if (fft_.length() == length_) return;
    chirp_roots_.emplace(2 * length_);
    chirp_ = workspace_.add<T>(length_, 2);
    response_ = workspace_.add<T>(fft_.length() + FourStepFft<T>::kSlack, 2);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    if (chirp_roots_) prepare_convolution({arguments.workspace, 0, shares_each_row_});
    host_.pool.run(row_tasks_.parts, [&](int64_t task, int thread) {
      const Worker worker{arguments.workspace, row_tasks_.parts < host_.threads() ? task : thread, shares_each_row_};
      for (int64_t row = row_tasks_.begin(task); row < row_tasks_.end(task); ++row) {
        transform_row(static_cast<const T*>(arguments.inputs[0]) + row * samples_ * parts_in_,
                      static_cast<T*>(arguments.outputs[0]) + row * count_ * parts_out_, worker);
      }
    });
  }

 private:
  static constexpr double kCyclesPerSample = 10;
  static constexpr int64_t kShortestShared = 1 << 13;

  /// Whose buffers a row goes through.
  struct Worker {
    void* workspace;
    int64_t copy;
    bool has_all_threads;
  };

  static Planes<T> planes(const Region& region, void* workspace, int64_t copy = 0) {
    return {region.in<T>(workspace, 2 * copy), region.in<T>(workspace, 2 * copy + 1)};
  }

  /// Calls `body(begin, end, scratch)` for ranges that make up `[0, count)`.
  template <class Body>
  void share(const Worker& worker, int64_t count, const Body& body) const {
    if (!worker.has_all_threads) return body(0, count, scratch_.in<T>(worker.workspace, worker.copy));
    const Partition tasks = split_into_tasks(host_, count, static_cast<double>(fft_.length()));
    host_.pool.run(tasks.parts, [&](int64_t task, int thread) {
      body(tasks.begin(task), tasks.end(task), scratch_.in<T>(worker.workspace, thread));
    });
  }

  void transform_in_place(Planes<T> data, const Worker& worker) const {
    const Planes<T> middle = planes(middle_, worker.workspace, worker.copy);
    for (T* plane : {data.real, data.imaginary}) std::fill_n(plane + fft_.length(), FourStepFft<T>::kSlack, T{0});
    share(worker, fft_.first_strips(), [&](int64_t begin, int64_t end, T* scratch) {
      for (int64_t strip = begin; strip < end; ++strip) fft_.run_first(strip, data, middle, scratch);
    });
    share(worker, fft_.second_strips(), [&](int64_t begin, int64_t end, T* scratch) {
      for (int64_t strip = begin; strip < end; ++strip) fft_.run_second(strip, middle, data, scratch);
    });
  }

  static void multiply(Planes<T> x, Planes<T> factors, int64_t begin, int64_t end) {
#pragma GCC ivdep
    for (int64_t i = begin; i < end; ++i) {
      const T real = x.real[i] * factors.real[i] - x.imaginary[i] * factors.imaginary[i];
      x.imaginary[i] = x.real[i] * factors.imaginary[i] + x.imaginary[i] * factors.real[i];
      x.real[i] = real;
    }
  }

  /// The response includes the division that undoes the inverse transform's gain.
  void prepare_convolution(const Worker& worker) const {
    const Planes<T> chirp = planes(chirp_, worker.workspace);
    const Planes<T> response = planes(response_, worker.workspace);
    const int64_t padded = fft_.length();
    const T scale = 1 / static_cast<T>(padded);
    share(worker, length_, [&](int64_t begin, int64_t end, T* /*scratch*/) {
      const int64_t period = 2 * length_;
      int64_t square = checked_mul(begin, begin) % period;
      for (int64_t k = begin; k < end; ++k) {
        const std::complex<T> root = chirp_roots_->at<T>(square);
        square += 2 * k + 1;
        square -= square >= period ? period : 0;
        chirp.real[k] = root.real();
        chirp.imaginary[k] = root.imag();
        const int64_t mirror = k == 0 ? 0 : padded - k;
        response.real[k] = response.real[mirror] = root.real() * scale;
        response.imaginary[k] = response.imaginary[mirror] = -root.imag() * scale;
      }
    });
    for (T* plane : {response.real, response.imaginary}) std::fill(plane + length_, plane + padded - length_ + 1, T{0});
    transform_in_place(response, worker);
  }

  void read(const T* input, Planes<T> to, int64_t begin, int64_t end) const {
    const int64_t given = std::clamp(samples_, begin, end);
    if (parts_in_ == 2) {
      for (int64_t i = begin; i < given; ++i) to.real[i] = input[2 * i];
      for (int64_t i = begin; i < given; ++i) to.imaginary[i] = input[2 * i + 1];
    } else if (begin < given) {
      std::copy(input + begin, input + given, to.real + begin);
    }
    std::fill(to.real + given, to.real + end, T{0});
    std::fill(to.imaginary + (parts_in_ == 2 ? given : begin), to.imaginary + end, T{0});
  }

  void write(Planes<T> from, T* output, int64_t begin, int64_t end) const {
    if (parts_out_ == 1) {
      std::copy(from.real + begin, from.real + end, output + begin);
      return;
    }
    for (int64_t i = begin; i < end; ++i) {
      output[2 * i] = from.real[i];
      output[2 * i + 1] = from.imaginary[i];
    }
  }

  void transform_row(const T* input, T* output, const Worker& worker) const {
    const Planes<T> signal = planes(signal_, worker.workspace, worker.copy);
    const Planes<T> outside = is_inverse_ ? signal.swapped() : signal;
    const Planes<T> chirp = planes(chirp_, worker.workspace);
    share(worker, fft_.length(), [&](int64_t begin, int64_t end, T* /*scratch*/) {
      read(input, outside, begin, end);
      if (chirp_roots_) multiply(signal, chirp, begin, std::min(end, samples_));
    });
    transform_in_place(signal, worker);
    if (chirp_roots_) {
      share(worker, fft_.length(), [&](int64_t begin, int64_t end, T* /*scratch*/) {
        multiply(signal, planes(response_, worker.workspace), begin, end);
      });
      transform_in_place(signal.swapped(), worker);
    }
    share(worker, count_, [&](int64_t begin, int64_t end, T* /*scratch*/) {
      if (chirp_roots_) multiply(signal, chirp, begin, end);
      write(outside, output, begin, end);
    });
    if (parts_in_ != 1 || parts_out_ != 2) return;
    output[1] = 0;
    if (length_ % 2 == 0 && length_ / 2 < count_) output[length_ + 1] = 0;
  }

  const Host& host_;
  int64_t rows_;
  int64_t parts_in_;
  int64_t samples_;
  int64_t length_;
  int64_t count_;
  int64_t parts_out_;
  bool is_inverse_;
  FourStepFft<T> fft_;
  std::optional<UnitRoots> chirp_roots_;  // Only for Bluestein's method, as are the chirp and the response.
  bool shares_each_row_ = false;
  Partition row_tasks_;
  Region signal_;
  Region middle_;
  Region scratch_;
  Region chirp_;
  Region response_;
};

}  // namespace

std::unique_ptr<Launch> bind_dft(const Host& host, const Dft& op, const Operand& input, const Bindings& bindings) {
  if (input.dtype == DType::kF64) return std::make_unique<DftLaunch<double>>(host, op, input, bindings);
  TEMPER_CHECK(input.dtype == DType::kF32);
  return std::make_unique<DftLaunch<float>>(host, op, input, bindings);
}

}  // namespace temper::cpu
