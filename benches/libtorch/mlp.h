// A sweep of MLPs with two hidden layers and one logit, under the rules of steps.h.
#pragma once
#include "steps.h"

// The logits of all models, [model][1][row]. They read the same rows, so the first layer is one
// wide product. With the rows last, the batched products after it need no copy.
inline Tensor mlps(const std::vector<Tensor>& p, const Tensor& rows) {
  Tensor x = at::addmm(p[1].view({-1, 1}), p[0].flatten(0, 1), rows.t()).relu_();
  x = at::baddbmm(p[3], p[2], x.view({p[0].size(0), -1, rows.size(0)})).relu_();
  return at::baddbmm(p[5], p[4], x);
}

// Numbers: steps, batch, models, inputs, the two hidden widths, rate, decay.
inline Rungs mlp_sweep_rungs(const Numbers& n) {
  const int64_t steps = n.at(0), batch = n.at(1), models = n.at(2);
  const int64_t inputs = n.at(3), first = n.at(4), second = n.at(5);
  const double rate = n.at(6), decay = n.at(7);
  const std::vector<std::array<int64_t, 2>> shapes = {{first, inputs}, {first, 1},  {second, first},
                                                      {second, 1},     {1, second}, {1, 1}};
  const int64_t count = first * (inputs + 1) + second * (first + 2) + 1;
  const Tensor x = load("x", {steps * batch, inputs}), g = load("answers", {1, 1, steps * batch});
  const Tensor start = load("parameters", {models, count}), knobs = load("knobs", {models, 2, 1});
  const Tensor weight = g * knobs.narrow(1, 0, 1) + (1 - g) * knobs.narrow(1, 1, 1);
  const Tensor answers = g.expand({models, 1, -1});
  const auto parameters = [=](int64_t from, int64_t m) {
    std::vector<Tensor> p;
    int64_t at = 0;
    for (const auto [down, across] : shapes) {
      const Tensor part = start.narrow(0, from, m).narrow(1, at, down * across);
      p.push_back(trainable(part.reshape({m, down, across}).contiguous()));
      at += down * across;
    }
    return p;
  };
  const auto losses = [=](const Tensor& z) {
    return at::binary_cross_entropy_with_logits(z.to(torch::kFloat), answers, weight, {},
                                                at::Reduction::None)
        .mean(2);
  };
  const auto batches = [=](const Tensor& all) {
    std::vector<Tensor> parts;
    for (const Tensor& part : all.split(batch, 2)) parts.push_back(part.contiguous());
    return parts;
  };
  const auto xs = x.split(batch), wide = batches(answers), scaled = batches(weight / batch);
  Rungs rungs;

  std::vector<std::vector<Tensor>> each;
  for (int64_t m = 0; m < models; ++m) each.push_back(parameters(m, 1));
  const auto looped = [=, gs = batches(g)] {
    for (int64_t m = 0; m < models; ++m) {
      torch::optim::Adam adam(each[m], torch::optim::AdamOptions(rate).weight_decay(decay));
      const auto weights = weight.narrow(0, m, 1).split(batch, 2);
      for (int64_t s = 0; s < steps; ++s) {
        adam.zero_grad();
        at::binary_cross_entropy_with_logits(mlps(each[m], xs[s]), gs[s], weights[s]).backward();
        adam.step();
      }
    }
  };
  const auto looped_losses = [=] {
    std::vector<Tensor> logits;
    for (const auto& p : each) logits.push_back(mlps(p, x));
    return losses(at::cat(logits));
  };
  rungs.push_back({"looped", looped, looped_losses});

  const std::vector<Tensor> p = parameters(0, models);
  const FusedAdam adam(p);
  const auto batched = [=] {
    for (int64_t s = 0; s < steps; ++s) {
      const Tensor loss = at::binary_cross_entropy_with_logits(mlps(p, xs[s]), wide[s], scaled[s],
                                                               {}, at::Reduction::Sum);
      adam.step(torch::autograd::grad({loss}, p), rate, decay);
    }
  };
  rungs.push_back({"batched", batched, [=] { return losses(mlps(p, x)); }, adam.state()});
  return rungs;
}
