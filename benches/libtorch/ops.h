// Single ops, on random inputs of the engine's shapes. Each memory format is a rung.
#pragma once
#include "steps.h"

inline Tensor noise(at::IntArrayRef sizes) { return torch::rand(sizes, device) * 2 - 1; }

// `make` sets up one memory format, given a function that converts to it.
template <class Make>
Rungs in_both_formats(Make make) {
  return {{"contiguous", make([](const Tensor& t) { return t; })},
          {"channels-last",
           make([](const Tensor& t) { return t.to(at::MemoryFormat::ChannelsLast); })}};
}

inline bool has_onednn() { return device.is_cpu() && at::hasMKLDNN(); }

// Numbers: rows, channels, height, width, filters, window.
inline Rungs conv_rungs(const std::string& op, const std::vector<int64_t>& n) {
  const Tensor x = noise({n.at(0), n.at(1), n.at(2), n.at(3)});
  const Tensor w = noise({n.at(4), n.at(1), n.at(5), n.at(5)}), b = noise({n.at(4)});
  const Tensor dy = noise(at::conv2d(x, w, b).sizes());
  const bool forward = op == "conv-forward", weights = op == "conv-weight-gradient";
  Rungs rungs = in_both_formats([=](auto format) -> std::function<void()> {
    return [=, x = format(x), w = format(w), dy = format(dy)] {
      if (forward) return void(at::conv2d(x, w, b));
      at::convolution_backward(dy, x, w, b.sizes(), {1, 1}, {0, 0}, {1, 1}, false, {0, 0}, 1,
                               {!weights, weights, weights});
    };
  });
  if (forward && has_onednn()) {
    const Tensor packed = at::mkldnn_reorder_conv2d_weight(w.to_mkldnn(), 0, 1, 1, 1, x.sizes());
    rungs.push_back(
        {"onednn", [=, x = x.to_mkldnn(), b = b.to_mkldnn()] { at::conv2d(x, packed, b); }});
  }
  return rungs;
}

// Numbers: rows, inputs, outputs. Outputs are written in place.
inline Rungs linear_rungs(const std::string& op, const std::vector<int64_t>& n) {
  Rungs rungs;
  Tensor x = noise({n.at(0), n.at(1)}), y = noise({n.at(0), n.at(2)}), b = noise({n.at(2)});
  const Tensor weights = noise({n.at(2), n.at(1)});
  for (Tensor w : {weights, weights.t().contiguous().t()}) {
    const auto run = [=, wt = w.t(), yt = y.t()]() mutable {
      if (op == "linear-forward") return void(at::addmm_out(y, b, x, wt));
      if (op == "linear-input-gradient") return void(at::mm_out(x, y, w));
      at::mm_out(w, yt, x);
      at::sum_out(b, y, 0);
    };
    rungs.push_back({rungs.empty() ? "contiguous" : "transposed", run});
  }
  if (op == "linear-forward" && has_onednn()) {
    const auto run = [x = x.to_mkldnn(), w = weights.to_mkldnn(), b = b.to_mkldnn()] {
      at::mkldnn_linear(x, w, b);
    };
    rungs.push_back({"onednn", run});
  }
  // Calls with an output argument are never cast to a lower precision. This one casts its operands.
  if (op == "linear-forward" && at::autocast::is_autocast_enabled(device.type())) {
    rungs.push_back({"cast", [=] { at::linear(x, weights, b); }});
  }
  return rungs;
}

// The same forward, on operands that have the precision already. In 16 bits so has the result.
inline Rungs rounded_rungs(const std::vector<int64_t>& n) {
  const bool is_low = at::autocast::is_autocast_enabled(device.type());
  const auto low = [&](at::IntArrayRef sizes) {
    return noise(sizes).to(is_low ? at::autocast::get_autocast_dtype(device.type()) : at::kFloat);
  };
  Tensor x = low({n.at(0), n.at(1)}), y = low({n.at(0), n.at(2)}), b = low({n.at(2)});
  const auto rung = [&](const Tensor& w) -> std::function<void()> {
    return [=]() mutable { at::addmm_out(y, b, x, w); };
  };
  return {{"contiguous", rung(low({n.at(2), n.at(1)}).t())},
          {"transposed", rung(low({n.at(1), n.at(2)}))}};
}

// Numbers: rows, channels, height, width.
inline Rungs pool_rungs(bool forward, const std::vector<int64_t>& n) {
  return in_both_formats([&](auto format) -> std::function<void()> {
    const Tensor x = format(noise(n));
    if (forward) return [=] { at::max_pool2d(x, 2).relu_(); };
    const auto pooled = at::max_pool2d_with_indices(x, 2);
    const Tensor y = std::get<0>(pooled), winners = std::get<1>(pooled),
                 dy = format(noise(y.sizes()));
    return [=] {
      at::max_pool2d_with_indices_backward(at::threshold_backward(dy, y, 0), x, 2, 2, 0, 1, false,
                                           winners);
    };
  });
}

// Numbers: rows, and each block's width. In f64, with one product for each pair of blocks. libtorch
// has no symmetric product, so one rung cuts the blocks into strips and skips the mirrored part.
inline Rungs gram_rungs(const std::vector<int64_t>& n) {
  const int64_t rows = n.at(0), widest = n.back(), blocks = n.size() - 1;
  const Tensor weights = noise({blocks * blocks, rows}).to(torch::kDouble);
  const Tensor by_column = noise({widest, rows}).to(torch::kDouble);
  const auto rung = [&](const Tensor& x, int64_t strip) -> std::function<void()> {
    return [=, scaled = torch::empty_like(x)] {
      for (int64_t k = 0; k < blocks; ++k) {
        for (int64_t j = 0; j <= k; ++j) {
          Tensor left = scaled.slice(0, 0, n[j + 1]);
          at::mul_out(left, x.slice(0, 0, n[j + 1]), weights[j * blocks + k]);
          for (int64_t top = 0; top < n[j + 1]; top += strip) {
            at::mm(left.slice(0, top, top + strip), x.slice(0, top, n[k + 1]).t());
          }
        }
      }
    };
  };
  const Tensor by_row = by_column.t().contiguous().t();
  return {{"contiguous", rung(by_column, widest)},
          {"transposed", rung(by_row, widest)},
          {"strips", rung(by_column, 48)},
          {"transposed-strips", rung(by_row, 48)}};
}

inline Rungs op_rungs(const std::string& op, const Numbers& numbers) {
  const std::vector<int64_t> n(numbers.begin(), numbers.end());
  if (op == "gram") return gram_rungs(n);
  if (op.starts_with("conv-")) return conv_rungs(op, n);
  if (op == "linear-rounded") return rounded_rungs(n);
  if (op.starts_with("linear-")) return linear_rungs(op, n);
  if (op.starts_with("relu-pool-")) return pool_rungs(op == "relu-pool-forward", n);

  // For the rest, the numbers are the sizes of the main tensor.
  Tensor x = noise(n), dy = noise(n), out = noise(n);
  const auto only = [](std::function<void()> run) { return Rungs{{"contiguous", run}}; };
  if (op == "relu-forward") return only([=]() mutable { at::clamp_min_out(out, x, 0); });
  if (op == "relu-backward")
    return only([=]() mutable { at::threshold_backward_out(out, dy, x, 0); });
  if (op == "sgd") return only([=] { fused_sgd({x}, {dy}, 1e-3, 1e-5); });
  if (op == "adam") return only([=, adam = FusedAdam({x})] { adam.step({dy}, 1e-3, 1e-5); });
  if (op == "gather") {
    const Tensor pixels = torch::randint(256, {100 * n[0], n.at(1)}, device).to(torch::kByte);
    const Tensor rows = torch::randint(100 * n[0], {n[0]}, device).to(torch::kLong);
    return only([=]() mutable { out.copy_(pixels.index_select(0, rows)).mul_(0.01).add_(-0.4); });
  }
  // The losses give their value and their gradient, by hand.
  if (op == "cross-entropy") {
    const Tensor answers = torch::randint(n.at(1), {n[0]}, device).to(torch::kLong);
    return only([=, wanted = at::one_hot(answers, n[1]).to(torch::kFloat)] {
      const Tensor log_p = x.log_softmax(1);
      at::nll_loss(log_p, answers);
      log_p.exp_().sub_(wanted).div_(n[0]);
    });
  }
  TORCH_CHECK(op == "method-loss", "the baseline has no op ", op);
  return only([=, g = (dy > 0).to(torch::kFloat), weight = dy.abs()]() mutable {
    at::binary_cross_entropy_with_logits(x, g, weight, {}, at::Reduction::None).sum(0);
    at::sigmoid_out(out, x).sub_(g).mul_(weight);
  });
}
