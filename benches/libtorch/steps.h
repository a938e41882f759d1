// Whole training steps. A run is one pass over the engine's batches, from the engine's weights. The
// batches are already gathered, scaled and on the device, and nothing is read back in the loop.
#pragma once
#include "baseline.h"

// One launch for all tensors.
struct FusedAdam {
  std::vector<Tensor> parameters, first, second, steps;

  explicit FusedAdam(const std::vector<Tensor>& trained) {
    for (const Tensor& tensor : trained) {
      parameters.push_back(tensor.detach());
      first.push_back(torch::zeros_like(tensor));
      second.push_back(torch::zeros_like(tensor));
    }
    steps.assign(trained.size(), torch::zeros({}, device));
  }

  void step(std::vector<Tensor> gradients, double rate, double decay) const {
    // The fused step walks memory, so a gradient must be laid out like its parameter.
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (gradients[i].strides() == parameters[i].strides()) continue;
      gradients[i] = torch::empty_like(parameters[i]).copy_(gradients[i]);
    }
    steps[0].add_(1);
    at::_fused_adam_(parameters, gradients, first, second, {}, steps, rate, 0.9, 0.999, decay, 1e-8,
                     false, false);
  }

  std::vector<Tensor> state() const {
    std::vector<Tensor> all = {steps[0]};
    for (const auto* list : {&parameters, &first, &second})
      all.insert(all.end(), list->begin(), list->end());
    return all;
  }
};

inline void fused_sgd(const std::vector<Tensor>& parameters, const std::vector<Tensor>& gradients,
                      double rate, double decay) {
  const torch::NoGradGuard no_gradients;
  at::_fused_sgd_(parameters, gradients, {}, decay, 0.0, rate, 0.0, false, false, false);
}

inline Tensor trainable(const Tensor& start) { return start.clone().requires_grad_(); }

inline Tensor laid_out(const Tensor& t, bool channels_last) {
  return channels_last && t.dim() == 4 ? t.to(at::MemoryFormat::ChannelsLast) : t;
}

// Numbers: steps, batch, width, models, rate, decay. Every rung keeps one logit for each model.
inline Rungs linear_sweep_rungs(const Numbers& n) {
  const int64_t steps = n.at(0), batch = n.at(1), width = n.at(2), models = n.at(3);
  const double rate = n.at(4), decay = n.at(5);
  const Tensor x = load("x", {steps * batch, width}), g = load("answers", {steps * batch, 1});
  const Tensor start = load("parameters", {models, width + 1}), knobs = load("knobs", {models, 2});
  const Tensor w0 = start.narrow(1, 0, width).contiguous(),
               b0 = start.select(1, width).contiguous();
  // The one-sided loss is the log-loss with a weight for each row and model.
  const Tensor weight = g * knobs.select(1, 0) + (1 - g) * knobs.select(1, 1);
  const Tensor answers = g.expand({-1, models}).contiguous();
  const auto losses = [=](const Tensor& w, const Tensor& b) {
    const Tensor z = at::linear(x, w, b).to(torch::kFloat);
    return at::binary_cross_entropy_with_logits(z, answers, weight, {}, at::Reduction::None)
        .mean(0);
  };
  const auto xs = x.split(batch), gs = g.split(batch);
  Rungs rungs;

  std::vector<Tensor> ws, bs;
  std::vector<std::vector<Tensor>> weights_of;
  for (int64_t m = 0; m < models; ++m) {
    ws.push_back(trainable(w0.narrow(0, m, 1)));
    bs.push_back(trainable(b0.narrow(0, m, 1)));
    weights_of.push_back(weight.narrow(1, m, 1).contiguous().split(batch));
  }
  const auto looped = [=] {
    for (int64_t m = 0; m < models; ++m) {
      torch::optim::SGD sgd(std::vector{ws[m], bs[m]},
                            torch::optim::SGDOptions(rate).weight_decay(decay));
      for (int64_t s = 0; s < steps; ++s) {
        sgd.zero_grad();
        at::binary_cross_entropy_with_logits(at::linear(xs[s], ws[m], bs[m]), gs[s],
                                             weights_of[m][s])
            .backward();
        sgd.step();
      }
    }
  };
  rungs.push_back({"looped", looped, [=] { return losses(at::cat(ws), at::cat(bs)); }});

  const Tensor w = trainable(w0), b = trainable(b0);
  const auto scaled = (weight / batch).split(batch), wide = answers.split(batch);
  const auto batched = [=] {
    for (int64_t s = 0; s < steps; ++s) {
      const Tensor loss = at::binary_cross_entropy_with_logits(at::linear(xs[s], w, b), wide[s],
                                                               scaled[s], {}, at::Reduction::Sum);
      fused_sgd({w, b}, torch::autograd::grad({loss}, {w, b}), rate, decay);
    }
  };
  rungs.push_back({"batched", batched, [=] { return losses(w, b); }, {w, b}});

  // No autograd and no allocation: two products and three passes over the logits. The bias is one
  // more input, and both layouts of the weights are tried.
  const auto with_ones = at::cat({x, torch::ones_like(g)}, 1).split(batch);
  std::vector<Tensor> transposed;
  for (const Tensor& rows : with_ones) transposed.push_back(rows.t());
  for (const bool by_model : {false, true}) {
    const Tensor all = by_model ? start.clone().t() : start.t().clone(at::MemoryFormat::Contiguous);
    const auto by_hand = [=, z = torch::empty({batch, models}, device)]() mutable {
      const c10::InferenceMode no_autograd;
      for (int64_t s = 0; s < steps; ++s) {
        at::mm_out(z, with_ones[s], all).sigmoid_().sub_(wide[s]).mul_(scaled[s]);
        all.addmm_(transposed[s], z, 1 - rate * decay, -rate);
      }
    };
    const auto result = [=] { return losses(all.narrow(0, 0, width).t(), all[width]); };
    rungs.push_back({by_model ? "by-hand-transposed" : "by-hand", by_hand, result, {all}});
  }
  return rungs;
}

// Pooling comes before ReLU, which gives the same function for a quarter of the ReLUs.
inline Tensor lenet(const std::vector<Tensor>& p, const Tensor& images) {
  Tensor x = at::max_pool2d(at::conv2d(images, p[0], p[1]), 2).relu();
  x = at::max_pool2d(at::conv2d(x, p[2], p[3]), 2).relu().flatten(1);
  return at::linear(at::linear(at::linear(x, p[4], p[5]).relu_(), p[6], p[7]).relu_(), p[8], p[9]);
}

// Numbers: steps, batch, rate, decay.
inline Rungs lenet_rungs(const Numbers& n) {
  const int64_t steps = n.at(0), batch = n.at(1);
  const double rate = n.at(2), decay = n.at(3);
  const Tensor images = load("x", {steps * batch, 1, 28, 28}), start = load("parameters", {43746});
  const Tensor answers = load("answers", {steps * batch}).to(torch::kLong);
  const std::vector<std::vector<int64_t>> shapes = {
      {6, 1, 5, 5}, {6}, {16, 6, 5, 5}, {16}, {120, 256}, {120}, {84, 120}, {84}, {2, 84}, {2}};
  const auto ys = answers.split(batch);

  Rungs rungs;
  for (const std::string name : {"looped", "batched", "batched-channels-last"}) {
    const bool last = name == "batched-channels-last";
    std::vector<Tensor> p;
    int64_t at = 0;
    for (const auto& shape : shapes) {
      p.push_back(trainable(
          laid_out(start.narrow(0, at, c10::multiply_integers(shape)).view(shape), last)));
      at += p.back().numel();
    }
    const auto xs = laid_out(images, last).split(batch);
    const auto loss = [=](int64_t s) { return at::cross_entropy_loss(lenet(p, xs[s]), ys[s]); };
    const auto result = [=] { return at::cross_entropy_loss(lenet(p, images), answers); };
    if (name == "looped") {
      const auto options = torch::optim::AdamOptions(rate).weight_decay(decay);
      const auto run = [=, adam = std::make_shared<torch::optim::Adam>(p, options)] {
        for (int64_t s = 0; s < steps; ++s) {
          adam->zero_grad();
          loss(s).backward();
          adam->step();
        }
      };
      rungs.push_back({name, run, result});
      continue;
    }
    const FusedAdam adam(p);
    const auto run = [=] {
      for (int64_t s = 0; s < steps; ++s) {
        adam.step(torch::autograd::grad({loss(s)}, p), rate, decay);
      }
    };
    rungs.push_back({name, run, result, adam.state()});
  }
  return rungs;
}
