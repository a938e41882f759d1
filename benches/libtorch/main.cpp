// The libtorch side of `engine bench --against libtorch`, which builds and starts it as
//
//   baseline cpu|cuda:N THREADS f32|tf32|bf16|f16
//
// It stays alive so that the two sides can take turns. It reads a command from each line of
// standard input, and answers with one line: "ok ..." or "error ...".
//
//   (at the start)                ok VERSION
//   case KIND NUMBER...           ok RUNG...     sets a case up
//   result RUNG                   ok NUMBER...   runs a fresh rung once
//   time RUNG TIMES THREADS COLD  ok SECONDS     by a synchronised wall clock
//
// The engine compiles this file alone, so that libtorch's headers are parsed once.
#include <ATen/autocast_mode.h>
#include <torch/version.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "mlp.h"
#include "narrow.h"
#include "ops.h"
#include "resnet.h"
#include "select.h"
#include "steps.h"

#ifdef WITH_CUDA_GRAPHS
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

// MKL takes slower code on processors that are not Intel's. Exporting this function, which it
// consults, gives it its best code on all of them.
extern "C" int mkl_serv_intel_cpu_true() { return 1; }

torch::Device device = torch::kCPU;

Tensor load(const std::string& name, at::IntArrayRef sizes) {
  Tensor values = torch::empty(sizes);
  std::ifstream file(name, std::ios::binary);
  file.read(static_cast<char*>(values.data_ptr()), values.nbytes());
  TORCH_CHECK(file && file.peek() == EOF, name, " does not hold ", sizes);
  values = values.to(device);
  TORCH_CHECK(values.device() == device, "the data is not on ", device);
  return values;
}

void synchronise() {
  if (device.is_cuda()) torch::cuda::synchronize(device.index());
}

double time_of(const Rung& rung, int64_t times, bool cold);

// Adds, for each rung that can be captured, one that replays it as a CUDA graph. A single op always
// can be. If it is short its graph has 20 calls, as the engine's has.
void add_graphs([[maybe_unused]] Rungs& rungs, [[maybe_unused]] bool is_op) {
#ifdef WITH_CUDA_GRAPHS
  if (!device.is_cuda()) return;
  for (const Rung& rung : Rungs(rungs)) {
    if (rung.state.empty() && !is_op) continue;
    std::vector<Tensor> start;
    for (const Tensor& tensor : rung.state) start.push_back(tensor.detach().clone());
    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    int64_t calls = 1;
    synchronise();
    {
      // CUDAStreamGuard would call the CUDA runtime from here, and so need it at the link.
      const c10::StreamGuard side(c10::cuda::getStreamFromPool(false, device.index()));
      rung.run();  // cuDNN and cuBLAS choose their kernels outside the capture
      if (is_op && time_of(rung, 1, false) < 1e-3) calls = 20;
      synchronise();
      graph->capture_begin();
      for (int64_t call = 0; call < calls; ++call) rung.run();
      graph->capture_end();
    }
    synchronise();
    for (size_t i = 0; i < start.size(); ++i) rung.state[i].detach().copy_(start[i]);
    rungs.push_back(
        {"graph-" + rung.name, [graph] { graph->replay(); }, rung.result, rung.state, calls});
  }
#endif
}

// Leaves the rung's state as it found it, since a graph shares it with the rung that it replays.
Tensor result_of(const Rung& rung) {
  std::vector<Tensor> start;
  for (const Tensor& tensor : rung.state) start.push_back(tensor.detach().clone());
  rung.run();
  const torch::NoGradGuard no_gradients;
  const Tensor result = rung.result ? rung.result() : torch::empty({0});
  const Tensor copy = result.to(torch::kCPU, torch::kDouble).flatten().clone();
  for (size_t i = 0; i < start.size(); ++i) rung.state[i].detach().copy_(start[i]);
  return copy;
}

double time_of(const Rung& rung, int64_t times, bool cold) {
  if (cold) {
    static Tensor larger_than_any_cache = torch::zeros({64 << 20}, device);
    larger_than_any_cache.add_(1);
  }
  synchronise();
  const int64_t runs = (times + rung.calls - 1) / rung.calls;
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < runs; ++i) rung.run();
  synchronise();
  const std::chrono::duration<double> all = std::chrono::steady_clock::now() - start;
  return all.count() * times / (runs * rung.calls);
}

void answer(std::istream& words, Rungs& rungs, std::ostream& reply) {
  std::string command, name;
  words >> command >> name;
  const Numbers numbers{std::istream_iterator<double>(words), {}};
  if (command == "case") {
    rungs.clear();
    rungs = name == "step/linear-sweep"   ? linear_sweep_rungs(numbers)
            : name == "step/lenet"        ? lenet_rungs(numbers)
            : name == "step/narrow-sweep" ? narrow_sweep_rungs(numbers)
            : name == "step/conv-sweep"   ? conv_sweep_rungs(numbers)
            : name == "step/mlp-sweep"    ? mlp_sweep_rungs(numbers)
            : name == "select/bracket"    ? select_rungs(numbers)
            : name == "infer/resnet32"    ? resnet_rungs(numbers)
            : is_residual_op(name)        ? residual_op_rungs(name, numbers)
                                          : op_rungs(name, numbers);
    add_graphs(rungs, name.find('/') == std::string::npos);
    for (const Rung& rung : rungs) reply << ' ' << rung.name;
    return;
  }
  const auto rung =
      std::find_if(rungs.begin(), rungs.end(), [&](auto& r) { return r.name == name; });
  TORCH_CHECK(rung != rungs.end(), "no rung is named ", name);
  if (command == "result") {
    const Tensor result = result_of(*rung);
    for (int64_t i = 0; i < result.numel(); ++i) reply << ' ' << result[i].item<double>();
  } else {
    at::set_num_threads(numbers.at(1));
    reply << ' ' << time_of(*rung, numbers.at(0), numbers.at(2) != 0);
  }
}

void start(const std::string& place, int threads, const std::string& precision) {
  device = torch::Device(place);
  TORCH_CHECK(device.is_cpu() || torch::cuda::is_available(), "this libtorch has no CUDA");
  at::set_num_threads(threads);
  at::globalContext().setBenchmarkCuDNN(true);
  // By default libtorch allows TF32 in convolutions, and not in matrix products.
  at::globalContext().setAllowTF32CuDNN(precision != "f32");
  at::globalContext().setAllowTF32CuBLAS(precision != "f32");
  if (precision == "bf16" || precision == "f16") {
    at::autocast::set_autocast_dtype(device.type(), precision == "f16" ? at::kHalf : at::kBFloat16);
    at::autocast::set_autocast_enabled(device.type(), true);
    at::autocast::set_autocast_cache_enabled(false);  // it would hold on to stale weights
  }
}

// Prints one line, whatever happens.
bool respond(const std::function<void(std::ostream&)>& work) {
  std::ostringstream reply;
  reply.precision(17);
  try {
    work(reply);
    std::cout << "ok" << reply.str() << std::endl;
    return true;
  } catch (const std::exception& error) {
    const std::string text = error.what();
    std::cout << "error " << text.substr(0, text.find('\n')) << std::endl;
    return false;
  }
}

int main(int count, char** words) {
  const bool started = respond([&](std::ostream& reply) {
    TORCH_CHECK(count == 4, "usage: baseline DEVICE THREADS PRECISION");
    start(words[1], std::stoi(words[2]), words[3]);
    reply << ' ' << TORCH_VERSION;
  });
  if (!started) return 1;
  const c10::DeviceGuard on_device(device);
  Rungs rungs;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream command(line);
    respond([&](std::ostream& reply) { answer(command, rungs, reply); });
  }
}
