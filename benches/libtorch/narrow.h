// Bracketing's sweeps of narrow LeNets and of smaller convolutional nets, under the rules of
// steps.h.
#pragma once
#include "steps.h"

// The logits of all models, [row][model]. They read the same images, so the first convolution is
// one wide layer; the second is grouped, and the linear layers are batched products.
inline Tensor narrow_lenets(const std::vector<Tensor>& p, const Tensor& images) {
  const int64_t models = p[4].size(0), rows = images.size(0);
  Tensor x = at::max_pool2d(at::conv2d(images, p[0], p[1]), 2).relu();
  x = at::max_pool2d(at::conv2d(x, p[2], p[3], 1, at::IntArrayRef{0}, 1, models), 2).relu();
  x = at::baddbmm(p[5], p[4], x.reshape({rows, models, 75}).permute({1, 2, 0})).relu_();
  x = at::baddbmm(p[7], p[6], x);
  return (x.select(1, 1) - x.select(1, 0)).t();
}

// The same for the nets of 1,632 parameters on MNIST.
inline Tensor small_convnets(const std::vector<Tensor>& p, const Tensor& images) {
  const int64_t models = p[6].size(0), rows = images.size(0);
  Tensor x = at::conv2d(images, p[0], p[1], 2).relu_();
  x = at::max_pool2d(at::conv2d(x, p[2], p[3], 1, at::IntArrayRef{0}, 1, models), 2).relu();
  x = at::conv2d(x, p[4], p[5], 1, at::IntArrayRef{0}, 1, models).relu_();
  x = at::baddbmm(p[7], p[6], x.reshape({rows, models, 72}).permute({1, 2, 0})).relu_();
  x = at::baddbmm(p[9], p[8], x);
  return (x.select(1, 1) - x.select(1, 0)).t();
}

// Numbers: steps, batch, models, rate, decay. `tensors` has the shapes of one model's parameters,
// and a sweep's are longer along their first axis.
inline Rungs convnet_rungs(const Numbers& n, int64_t channels, int64_t side,
                           const std::vector<std::vector<int64_t>>& tensors,
                           decltype(&narrow_lenets) nets) {
  const int64_t steps = n.at(0), batch = n.at(1), models = n.at(2);
  const double rate = n.at(3), decay = n.at(4);
  const Tensor images = load("x", {steps * batch, channels, side, side});
  const Tensor g = load("answers", {steps * batch, 1}), knobs = load("knobs", {models, 2});
  int64_t count = 0;
  for (const auto& shape : tensors) count += c10::multiply_integers(shape);
  const Tensor start = load("parameters", {models, count});
  const Tensor weight = g * knobs.select(1, 0) + (1 - g) * knobs.select(1, 1);
  const Tensor answers = g.expand({-1, models}).contiguous();
  const auto parameters = [=](int64_t first, int64_t m, bool last) {
    std::vector<Tensor> p;
    int64_t at = 0;
    for (auto shape : tensors) {
      const int64_t each = c10::multiply_integers(shape);
      shape[0] *= m;
      p.push_back(
          trainable(laid_out(start.narrow(0, first, m).narrow(1, at, each).reshape(shape), last)));
      at += each;
    }
    return p;
  };
  const auto losses = [=](const Tensor& z) {
    return at::binary_cross_entropy_with_logits(z.to(torch::kFloat), answers, weight, {},
                                                at::Reduction::None)
        .mean(0);
  };
  Rungs rungs;

  std::vector<std::vector<Tensor>> each;
  for (int64_t m = 0; m < models; ++m) each.push_back(parameters(m, 1, true));
  const auto looped = [=, xs = laid_out(images, true).split(batch), gs = g.split(batch)] {
    for (int64_t m = 0; m < models; ++m) {
      torch::optim::Adam adam(each[m], torch::optim::AdamOptions(rate).weight_decay(decay));
      const auto weights = weight.narrow(1, m, 1).split(batch);
      for (int64_t s = 0; s < steps; ++s) {
        adam.zero_grad();
        at::binary_cross_entropy_with_logits(nets(each[m], xs[s]), gs[s], weights[s]).backward();
        adam.step();
      }
    }
  };
  const auto looped_losses = [=] {
    std::vector<Tensor> logits;
    for (const auto& p : each) logits.push_back(nets(p, images));
    return losses(at::cat(logits, 1));
  };
  rungs.push_back({"looped", looped, looped_losses});

  const auto scaled = (weight / batch).split(batch), wide = answers.split(batch);
  for (const bool last : {false, true}) {
    const std::vector<Tensor> p = parameters(0, models, last);
    const auto xs = laid_out(images, last).split(batch);
    const FusedAdam adam(p);
    const auto run = [=] {
      for (int64_t s = 0; s < steps; ++s) {
        const Tensor loss = at::binary_cross_entropy_with_logits(nets(p, xs[s]), wide[s], scaled[s],
                                                                 {}, at::Reduction::Sum);
        adam.step(torch::autograd::grad({loss}, p), rate, decay);
      }
    };
    const auto result = [=] {
      std::vector<Tensor> logits;
      for (const Tensor& x : xs) logits.push_back(nets(p, x));
      return losses(at::cat(logits));
    };
    rungs.push_back({last ? "batched-channels-last" : "batched", run, result, adam.state()});
  }
  return rungs;
}

inline Rungs narrow_sweep_rungs(const Numbers& n) {
  return convnet_rungs(
      n, 3, 32,
      {{3, 3, 5, 5}, {3}, {3, 3, 5, 5}, {3}, {1, 15, 75}, {1, 15, 1}, {1, 2, 15}, {1, 2, 1}},
      narrow_lenets);
}

inline Rungs conv_sweep_rungs(const Numbers& n) {
  return convnet_rungs(n, 1, 28,
                       {{6, 1, 5, 5},
                        {6},
                        {8, 6, 3, 3},
                        {8},
                        {8, 8, 3, 3},
                        {8},
                        {1, 6, 72},
                        {1, 6, 1},
                        {1, 2, 6},
                        {1, 2, 1}},
                       small_convnets);
}
