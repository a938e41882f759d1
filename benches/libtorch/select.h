// Bracketing's selection, from scores to the chosen candidate. The result is its count of local
// answers, which must be the engine's.
#pragma once
#include "baseline.h"

// Numbers: models on each side, training rows, validation rows, thresholds, wrong answers allowed.
inline Rungs select_rungs(const Numbers& n) {
  const int64_t side = n.at(0), rows = n.at(2), count = n.at(3), allowed = n.at(4);
  const int64_t train_rows = n.at(1);
  const Tensor train = load("train-scores", {2 * side, train_rows});
  const Tensor scores = load("scores", {2 * side, rows});
  const Tensor train_g = load("train-answers", {train_rows}), g = load("answers", {rows});
  // What depends on the answers alone is done beforehand.
  const Tensor zeros = (train_g == 0).nonzero().flatten(), ones = train_g.nonzero().flatten();
  const Tensor is_one = g.to(torch::kLong), is_zero = 1 - is_one;

  // Each side fires above its thresholds, which fall.
  struct Sides {
    Tensor below, above, below_cuts, above_cuts;
  };
  const auto sides = [=] {
    const auto top = [=](const Tensor& leaks) { return std::get<0>(leaks.topk(count, 1)); };
    return Sides{scores.narrow(0, 0, side), -scores.narrow(0, side, side),
                 top(train.narrow(0, 0, side).index_select(1, zeros)),
                 top(train.narrow(0, side, side).index_select(1, ones).neg_())};
  };
  const Tensor best = torch::zeros({}, device);
  const auto choose = [=](const Tensor& local, const Tensor& wrong) {
    best.copy_(std::get<0>(local.masked_fill(wrong > allowed, 0).flatten().max(0)));
  };

  // With masks a and b, [threshold][model][row], a row is local where a + b - 2ab is 1.
  const auto masks = [=] {
    const c10::InferenceMode no_autograd;
    const c10::impl::ExcludeDispatchKeyGuard exact(c10::autocast_dispatch_keyset);
    const Sides s = sides();
    const Tensor a = (s.below > s.below_cuts.t().unsqueeze(2)).to(torch::kFloat);
    const Tensor b = (s.above > s.above_cuts.t().unsqueeze(2)).to(torch::kFloat);
    const Tensor both = a.bmm(b.transpose(1, 2));
    const Tensor local = a.sum(2).unsqueeze(2) + b.sum(2).unsqueeze(1) - 2 * both;
    choose(local, a.matmul(1 - g).unsqueeze(2) + b.matmul(g).unsqueeze(1) - both);
  };

  // The engine's algorithm. Both fire from the later of two first indices on, so one scatter of
  // that index for each pair, and one for each model, give every count.
  const auto scatter = [=] {
    const c10::InferenceMode no_autograd;
    const Sides s = sides();
    const auto first = [=](const Tensor& confidence, const Tensor& cuts) {
      return count - at::searchsorted(cuts.flip(1), confidence);
    };
    const auto fired = [=](const Tensor& index, const Tensor& mark) {
      auto sizes = index.sizes().vec();
      sizes.back() = count + 1;
      const Tensor steps = index.new_zeros(sizes).scatter_add_(-1, index, mark.expand_as(index));
      return steps.narrow(-1, 0, count).cumsum(-1);
    };
    const Tensor a = first(s.below, s.below_cuts).unsqueeze(1), b = first(s.above, s.above_cuts);
    const Tensor one = a.new_ones({1}), both = fired(at::maximum(a, b), one);
    choose(fired(a, one) + fired(b, one) - 2 * both, fired(a, is_zero) + fired(b, is_one) - both);
  };
  const auto result = [=] { return best; };
  return {{"bmm", masks, result}, {"scatter", scatter, result, {best}}};
}
