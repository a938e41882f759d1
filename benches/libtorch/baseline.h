// What the baseline's cases share. main.cpp describes the protocol.
#pragma once
#include <torch/torch.h>

#include <functional>
#include <string>
#include <vector>

using torch::Tensor;
using Numbers = std::vector<double>;

// One way to do a case's work.
struct Rung {
  std::string name;
  std::function<void()> run;
  // What the engine must agree with after one run, such as each model's loss. May be empty.
  std::function<Tensor()> result = nullptr;
  // The tensors that `run` changes. If there are any, `run` can be captured in a CUDA graph.
  std::vector<Tensor> state = {};
  // How often one `run` does the work.
  int64_t calls = 1;
};

using Rungs = std::vector<Rung>;

extern torch::Device device;

// A file of f32 that the engine left in the working folder, on the device.
Tensor load(const std::string& name, at::IntArrayRef sizes);

// The engine's numbers for a case are in the order that each of these documents.
Rungs op_rungs(const std::string& op, const Numbers& numbers);
Rungs linear_sweep_rungs(const Numbers& numbers);
Rungs lenet_rungs(const Numbers& numbers);
Rungs narrow_sweep_rungs(const Numbers& numbers);
Rungs conv_sweep_rungs(const Numbers& numbers);
Rungs mlp_sweep_rungs(const Numbers& numbers);
Rungs select_rungs(const Numbers& numbers);
