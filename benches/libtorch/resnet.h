// ResNet-32's inference, and the ops that only residual nets use.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>

#include "ops.h"

// Numbers: rows, channels, height, width, filters, stride, and a window other than 3. The padding
// is half the window.
inline Rungs padded_conv_rungs(const std::string& op, const std::vector<int64_t>& n) {
  const int64_t stride = n.at(5), window = n.size() > 6 ? n[6] : 3, padding = window / 2;
  const Tensor x = noise({n.at(0), n.at(1), n.at(2), n.at(3)}),
               w = noise({n.at(4), n[1], window, window});
  const Tensor dy = noise(at::conv2d(x, w, {}, stride, padding).sizes());
  const bool forward = op.ends_with("forward"), weights = op.ends_with("weight-gradient");
  Rungs rungs = in_both_formats([=](auto format) -> std::function<void()> {
    return [=, x = format(x), w = format(w), dy = format(dy)] {
      if (forward) return void(at::conv2d(x, w, {}, stride, padding));
      at::convolution_backward(dy, x, w, {}, {stride, stride}, {padding, padding}, {1, 1}, false,
                               {0, 0}, 1, {!weights, weights, false});
    };
  });
  if (forward && has_onednn()) {
    const Tensor packed =
        at::mkldnn_reorder_conv2d_weight(w.to_mkldnn(), padding, stride, 1, 1, x.sizes());
    // A first convolution leaves its output in the blocked layout that oneDNN likes best.
    const Tensor blocked = at::conv2d(x.to_mkldnn(), noise({n[1], n[1], 1, 1}).to_mkldnn());
    rungs.push_back({"onednn", [=] { at::conv2d(blocked, packed, {}, stride, padding); }});
  }
  return rungs;
}

inline bool is_residual_op(const std::string& op) {
  return op.starts_with("padded-conv-") || op.starts_with("batch-norm-") ||
         op.starts_with("mean-pool-") || op == "shortcut-backward" || op == "momentum";
}

// Apart from the convolutions, the numbers are the sizes of the main tensor.
inline Rungs residual_op_rungs(const std::string& op, const Numbers& numbers) {
  const std::vector<int64_t> n(numbers.begin(), numbers.end());
  if (op.starts_with("padded-conv-")) return padded_conv_rungs(op, n);
  if (op == "momentum") {
    const auto run = [w = noise(n), g = noise(n), velocity = noise(n)] {
      at::_fused_sgd_({w}, {g}, {velocity}, 1e-5, 0.9, 1e-3, 0.0, false, false, false);
    };
    return {{"contiguous", run}};
  }
  return in_both_formats([&](auto format) -> std::function<void()> {
    Tensor x = format(noise(n)), y = format(noise(n)), dy = format(noise(n));
    const Tensor scale = noise({n.at(1)}), shift = noise({n[1]}), mean = noise({n[1]});
    const Tensor spread = noise({n[1]}) + 2;
    if (op == "mean-pool-forward") return [=] { x.mean({2, 3}); };
    if (op == "mean-pool-backward") {
      return [=, dy = noise({n[0], n[1], 1, 1})]() mutable { x.copy_(dy / (n[2] * n[3])); };
    }
    if (op == "shortcut-backward") return [=] { at::threshold_backward(dy, y, 0).add_(x); };
    if (op == "batch-norm-backward") {
      // On a GPU this takes cuDNN's kernels, if they apply.
      const auto kept =
          at::_batch_norm_impl_index(x, scale, shift, mean, spread, true, 0.1, 1e-5, true);
      return [=] {
        at::_batch_norm_impl_index_backward(std::get<4>(kept), x, at::threshold_backward(dy, y, 0),
                                            scale, mean, spread, std::get<1>(kept),
                                            std::get<2>(kept), true, 1e-5, {true, true, true},
                                            std::get<3>(kept));
      };
    }
    return [=, training = op == "batch-norm-forward"] {
      at::batch_norm(x, scale, shift, mean, spread, training, 0.1, 1e-5, true).add_(y).relu_();
    };
  });
}

// A convolution with its batch norm folded in.
struct Folded {
  Tensor w, b;
  int64_t stride;
};

// Gives ReLU(convolution of x + shortcut). The shortcut may be undefined, and may be overwritten.
using Convolve = std::function<Tensor(const Folded&, const Tensor& x, const Tensor& shortcut)>;

inline Tensor convolve_plainly(const Folded& layer, const Tensor& x, const Tensor& shortcut) {
  Tensor z = at::conv2d(x, layer.w, layer.b, layer.stride, 1);
  return (shortcut.defined() ? z.add_(shortcut) : z).relu_();
}

inline Tensor convolve_by_cudnn(const Folded& layer, const Tensor& x, const Tensor& shortcut) {
  const std::vector<int64_t> stride(2, layer.stride), ones(2, 1);
  if (!shortcut.defined())
    return at::cudnn_convolution_relu(x, layer.w, layer.b, stride, ones, ones, 1);
  return at::cudnn_convolution_add_relu(x, layer.w, shortcut, 1, layer.b, stride, ones, ones, 1);
}

inline Tensor call(const char* name, const char* overload, std::vector<c10::IValue> stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).callBoxed(&stack);
  return stack.at(0).toTensor();
}

// The fused calls that torch.compile makes of a frozen model on a CPU.
inline Tensor convolve_by_onednn(const Folded& layer, const Tensor& x, const Tensor& shortcut) {
  const std::vector<int64_t> stride(2, layer.stride), ones(2, 1);
  const c10::IValue none, no_scalars = c10::List<std::optional<at::Scalar>>();
  if (!shortcut.defined()) {
    return call("mkldnn::_convolution_pointwise", "",
                {x, layer.w, layer.b, ones, stride, ones, 1, "relu", no_scalars, none});
  }
  return call("mkldnn::_convolution_pointwise_", "binary",
              {shortcut, x, layer.w, layer.b, ones, stride, ones, 1, "add", none, "relu",
               no_scalars, none});
}

// From the standardised images to the pooled features.
inline Tensor resnet(const std::vector<Folded>& layers, const Convolve& convolve, Tensor x) {
  const auto dense = [](const Tensor& t) { return t.is_mkldnn() ? t.to_dense() : t; };
  x = convolve(layers[0], x, {});
  for (size_t i = 1; i < layers.size(); i += 2) {
    const Tensor inner = convolve(layers[i], x, {});
    if (layers[i].stride == 2) {
      const Tensor kept = dense(x).slice(2, 0, {}, 2).slice(3, 0, {}, 2);
      x = inner.is_mkldnn() ? torch::zeros(inner.sizes()) : torch::zeros_like(inner);
      x.narrow(1, kept.size(1) / 2, kept.size(1)).copy_(kept);
      if (inner.is_mkldnn()) x = x.to_mkldnn();
    }
    x = convolve(layers[i + 1], inner, x);
  }
  return dense(x).mean({2, 3});
}

// Numbers: rows, the images' side, the blocks in a stage, the parameters. The images are already
// standardised, and the batch norm is already folded. On a CPU each rung is also tried on a few
// rows at a time, which then stay in cache.
inline Rungs resnet_rungs(const Numbers& n) {
  const int64_t rows = n.at(0), side = n.at(1), blocks = n.at(2);
  const Tensor images = load("x", {rows, 3, side, side});
  const Tensor parameters = load("parameters", {int64_t(n.at(3))});
  int64_t taken = 0;
  const auto take = [&](at::IntArrayRef sizes) {
    const int64_t count = c10::multiply_integers(sizes);
    return parameters.narrow(0, (taken += count) - count, count).view(sizes).clone();
  };
  std::vector<Folded> plain;
  for (int64_t i = 0, channels = 3; i <= 6 * blocks; ++i) {
    const int64_t filters = 16 << (i == 0 ? 0 : (i - 1) / (2 * blocks));
    plain.push_back(
        {take({filters, channels, 3, 3}), take({filters}), i > 0 && filters > channels ? 2 : 1});
    channels = filters;
  }
  const Tensor w = take({10, 64}), b = take({10});

  Rungs rungs;
  const auto add = [&](const std::string& name, const Convolve& convolve, auto format, auto pack) {
    for (const int64_t part : {rows, int64_t{16}}) {
      std::vector<Folded> layers = plain;
      std::vector<int64_t> sizes = {part, 3, side, side};
      for (Folded& layer : layers) {
        const int64_t filters = layer.w.size(0), rest = sizes[2] / layer.stride;
        pack(layer, sizes);
        sizes = {part, filters, rest, rest};
      }
      std::vector<Tensor> parts;
      for (const Tensor& x : images.split(part)) parts.push_back(format(x));
      const Tensor logits = torch::zeros({rows, 10}, device);
      const auto run = [=] {
        const c10::InferenceMode no_autograd;
        for (size_t i = 0; i < parts.size(); ++i) {
          const Tensor features = resnet(layers, convolve, parts[i]);
          logits.narrow(0, i * part, features.size(0)).copy_(at::linear(features, w, b));
        }
      };
      const auto result = [=] { return logits.square().mean(0); };
      rungs.push_back({part == rows ? name : name + "-by-16", run, result, {logits}});
      if (!device.is_cpu() || rows <= 16) break;
    }
  };
  const auto same = [](const Tensor& t) { return t; };
  const auto last = [](const Tensor& t) { return t.to(at::MemoryFormat::ChannelsLast); };
  const auto unpacked = [](Folded&, at::IntArrayRef) {};
  const auto packed_last = [=](Folded& layer, at::IntArrayRef) { layer.w = last(layer.w); };
  add("contiguous", convolve_plainly, same, unpacked);
  add("channels-last", convolve_plainly, last, packed_last);
  // Autocast does not reach the fused calls.
  if (at::autocast::is_autocast_enabled(device.type())) return rungs;
  if (device.is_cuda()) {
    add("fused", convolve_by_cudnn, same, unpacked);
    add("fused-channels-last", convolve_by_cudnn, last, packed_last);
  }
  if (!has_onednn()) return rungs;
  const auto opaque = [](const Tensor& t) { return t.to_mkldnn(); };
  add("onednn", convolve_plainly, opaque, [](Folded& layer, at::IntArrayRef sizes) {
    layer.w = at::mkldnn_reorder_conv2d_weight(layer.w.to_mkldnn(), 1, layer.stride, 1, 1, sizes);
    layer.b = layer.b.to_mkldnn();
  });
  add("onednn-fused", convolve_by_onednn, last, [=](Folded& layer, at::IntArrayRef sizes) {
    const std::vector<int64_t> stride(2, layer.stride), ones(2, 1);
    layer.w = call("mkldnn::_reorder_convolution_weight", "",
                   {last(layer.w), ones, stride, ones, 1, sizes.vec()});
  });
  return rungs;
}
