#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/operators.h"
#include "ir/reference/scalar.h"

namespace temper::reference {
namespace {

using Settings = ChooseTokens::Settings;

std::vector<double> penalised_logits(const Call& call, int64_t row, const Settings& settings) {
  const int64_t size = call.inputs[ChooseTokens::kLogits].shape()[1];
  std::vector<double> logits(size);
  load(call.inputs[ChooseTokens::kLogits], row * size, 1, size, logits.data());
  const Tensor& table = call.inputs[ChooseTokens::kEdits];
  if (table.element_count() == 0) return logits;
  std::vector<ChooseTokens::Edit> edits(size, {.bias = 0, .count = -1});
  for (const auto& edit : std::span(static_cast<const ChooseTokens::Edit*>(table.data()), table.shape()[0]))
    if (edit.row == static_cast<float>(row) && edit.token >= 0 && edit.token < static_cast<float>(size))
      edits[static_cast<size_t>(edit.token)] = edit;
  const auto last = element<int64_t>(call.inputs[ChooseTokens::kLast], row);
  for (int64_t token = 0; token < size; ++token)
    logits[token] = ChooseTokens::penalised(static_cast<float>(logits[token]), settings, edits[token].bias,
                                            edits[token].count, token == last);
  return logits;
}

int64_t race_winner(std::span<const double> weights, int64_t key, int64_t first_number) {
  std::vector<double> speeds;
  for (const double weight : weights)
    speeds.push_back(weight / ChooseTokens::race_time(key, first_number + std::ssize(speeds)));
  return std::ranges::max_element(speeds) - speeds.begin();
}

int64_t draw_among_top_k(std::span<const double> logits, std::span<const double> weights, const Settings& settings,
                         int64_t key) {
  Ints ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, [&](int64_t a, int64_t b) { return logits[a] > logits[b]; });
  ranked.resize(static_cast<size_t>(std::min(settings.top_k, static_cast<float>(ranked.size()))));
  double total = 0;
  for (const int64_t token : ranked) total += weights[token];
  std::vector<double> running(logits.size());
  double likelier = 0;
  for (const int64_t token : ranked) {
    if ((likelier == 0 || likelier < settings.top_p * total) && weights[token] >= settings.min_p)
      running[token] = weights[token];
    likelier += weights[token];
  }
  return race_winner(running, key, 0);
}

int64_t draw_among_all(std::span<const double> logits, std::vector<double> weights, const Settings& settings,
                       int64_t key) {
  constexpr int64_t kGroup = ChooseTokens::kGroup;
  const int64_t size = std::ssize(logits);
  const double total = std::reduce(weights.begin(), weights.end());
  for (int64_t draw = 0;; ++draw) {
    const int64_t numbers = draw * ChooseTokens::kNumbersPerDraw;
    std::vector<double> totals(ceil_div(size, kGroup));
    for (int64_t token = 0; token < size; ++token) totals[token / kGroup] += weights[token];
    const int64_t first = race_winner(totals, key, numbers + kGroup) * kGroup;
    const int64_t drawn =
        first + race_winner(std::span(weights).subspan(first, std::min(kGroup, size - first)), key, numbers);
    const double weight = weights[drawn];
    for (int64_t token = 0; token < size; ++token)
      if (logits[token] <= logits[drawn]) weights[token] = 0;
    const double likelier = std::reduce(weights.begin(), weights.end());
    const bool is_rejected = (settings.top_p < 1 && likelier >= settings.top_p * total) || weight < settings.min_p;
    if (!(is_rejected && likelier > 0 && weight > 0)) return drawn;
  }
}

int64_t choose_token(const Call& call, int64_t row) {
  const Settings& settings = static_cast<const Settings*>(call.inputs[ChooseTokens::kSettings].data())[row];
  const std::vector<double> logits = penalised_logits(call, row, settings);
  const auto largest = std::ranges::max_element(logits);
  if (!std::isfinite(*largest) || std::ranges::any_of(logits, [](double x) { return std::isnan(x); }))
    return ChooseTokens::kNoToken;
  std::vector<double> weights;
  for (const double logit : logits) weights.push_back(std::exp((logit - *largest) * settings.inverse_temperature));
  const auto key = element<int64_t>(call.inputs[ChooseTokens::kKeys], row);
  return settings.top_k >= 1 ? draw_among_top_k(logits, weights, settings, key)
                             : draw_among_all(logits, std::move(weights), settings, key);
}

}  // namespace

void compute(const ChooseTokens& /*op*/, const Call& call) {
  for (int64_t row = 0; row < call.out.element_count(); ++row)
    call.out.elements<int64_t>()[row] = choose_token(call, row);
}

}  // namespace temper::reference
