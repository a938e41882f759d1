// Runs a traced loss, which args/traced_loss.cuh describes. Every row takes the same instructions,
// so no warp diverges, and one decoding serves all of a value's elements.
//
// Four threads share a row, and thread t has elements t, t + 4, ... of each value, or its own copy
// of a single number. It keeps them in words that no other thread writes, one in each bank.
#pragma once
#include "args/traced_loss.cuh"
#include "loss.cuh"

constexpr u32 TRACED_THREADS = 4 * TRACED_ROWS;

struct Interpreter {
  const TracedLoss& program;
  // This thread's first word, in shared or in global memory.
  float* const room;
  const u32 t = threadIdx.x % 4;

  // This thread's elements of a value, one after another.
  struct Elements {
    float* at;
    u32 step;

    DEVICE float& next() {
      float& element = *at;
      at += step;
      return element;
    }
  };
  DEVICE Elements elements(u32 operand) const {
    return {room + (operand & ~3) * TRACED_ROWS, operand % 2 * TRACED_THREADS};
  }
  DEVICE float number(u32 operand) const { return *elements(operand).at; }

  // The whole number that an operand is, or one that is out of any range.
  DEVICE u32 index(u32 operand) const {
    const float value = number(operand);
    return float(u32(value)) == value ? u32(value) : ~0u;
  }

  template <class Element>
  DEVICE void fill(const Instruction& now, Element element) const {
    float* to = elements(now.to).at;
#pragma unroll 1
    for (u32 i = now.to % 2 * t; i < now.length; i += 4, to += TRACED_THREADS) *to = element(i);
  }

  template <class Combine>
  DEVICE void reduce(const Instruction& now, float result, Combine combine) const {
    Elements a = elements(now.a);
#pragma unroll 1
    for (u32 i = t; i < now.b; i += 4) result = combine(result, a.next());
    result = combine(result, __shfl_xor_sync(ALL_LANES, result, 1));
    *elements(now.to).at = combine(result, __shfl_xor_sync(ALL_LANES, result, 2));
  }

  DEVICE void step(const Instruction& now, u32 answer, u32 position) const {
    Elements a = elements(now.a), b = elements(now.b);
    const auto one = [&](auto function) { fill(now, [&](u32) { return function(a.next()); }); };
    const auto two = [&](auto function) {
      fill(now, [&](u32) { return function(a.next(), b.next()); });
    };
    const auto copy = [&](const float* from) {
      fill(now, [&](u32 i) { return from ? from[i] : NAN; });
    };
    switch (now.operation) {
      case CONSTANT:
        *elements(now.to).at = __uint_as_float(now.a);
        break;
      case ANSWER:
        *elements(now.to).at = answer;
        break;
      case TARGETS:
        copy(program.targets + u64(position) * now.length);
        break;
      case KNOBS:
        copy(program.knobs);
        break;
      case LOOKUP: {
        const u32 row = index(now.a);
        copy(row < now.b ? program.constants + now.c + row * now.length : nullptr);
        break;
      }
      case ADD:
        two([](float x, float y) { return x + y; });
        break;
      case SUB:
        two([](float x, float y) { return x - y; });
        break;
      case MUL:
        two([](float x, float y) { return x * y; });
        break;
      case DIV:
        two([](float x, float y) { return x / y; });
        break;
      case POW:
        two([](float x, float y) { return powf(x, y); });
        break;
      case LESS:
        two([](float x, float y) { return float(x < y); });
        break;
      case EQUAL:
        two([](float x, float y) { return float(x == y); });
        break;
      case CHAIN:
        two([](float x, float y) { return x == 0.0f ? 0.0f : x * y; });
        break;
      case EXP:
        one([](float x) { return expf(x); });
        break;
      case LOG:
        one([](float x) { return logf(x); });
        break;
      case SQRT:
        one([](float x) { return sqrtf(x); });
        break;
      case SIGMOID:
        one([](float x) { return sigmoid(x); });
        break;
      case SOFTPLUS:
        one([](float x) { return softplus(x); });
        break;
      case WHERE: {
        Elements c = elements(now.c);
        two([&](float is_first, float first) {
          const float second = c.next();
          return is_first != 0.0f ? first : second;
        });
        break;
      }
      case SUM:
        reduce(now, 0.0f, [](float x, float y) { return x + y; });
        break;
      case LARGEST:
        reduce(now, -INFINITY, [](float x, float y) { return x > y || x != x ? x : y; });
        break;
      case PICK: {
        const u32 i = index(now.b);
        const float own = i < now.c && i % 4 == t ? a.at[i / 4 * TRACED_THREADS] : NAN;
        *elements(now.to).at = __shfl_sync(ALL_LANES, own, i % 4, 4);
        break;
      }
      case ADD_AT: {
        const u32 i = index(now.b);
        if (now.to != now.a) one([](float x) { return x; });
        if (i < now.length && i % 4 == t)
          elements(now.to).at[i / 4 * TRACED_THREADS] += number(now.c);
        break;
      }
      case SHIFT:
        __syncwarp();
        fill(now, [&](u32 i) {
          return (i += now.c) < now.b ? (a.at - t + i % 4)[i / 4 * a.step] : 0.0f;
        });
        __syncwarp();
    }
  }

  // Gives a row's loss. output(i) reads one of the net's `outputs`, and set_gradient(i, value)
  // takes the derivative by it. Whole warps must call it.
  template <class Output, class SetGradient>
  DEVICE float run(u32 answer, u32 position, u32 outputs, Output output,
                   SetGradient set_gradient) const {
    const uint2* code = reinterpret_cast<const uint2*>(program.code);
#pragma unroll 1
    for (u32 left = program.instructions; left > 0; --left, code += 3) {
      const uint2 first = __ldg(code), second = __ldg(code + 1), third = __ldg(code + 2);
      const Instruction now = {first.x, first.y, second.x, second.y, third.x, third.y};
      now.operation == OUTPUTS ? fill(now, output) : step(now, answer, position);
    }
    Elements gradient = elements(program.gradient);
#pragma unroll 1
    for (u32 i = t; i < outputs; i += 4) set_gradient(i, gradient.next());
    return number(program.loss);
  }
};
