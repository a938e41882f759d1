// Runs a traced loss, which args/traced_loss.cuh describes. Every row takes the same instructions,
// so no warp diverges, and one decoding serves all of a value's elements.
//
// Four threads share a row, and thread t has elements t, t + 4, ... of each value, or its own copy
// of a single number. It keeps them in words that no other thread writes, one in each bank.
#pragma once
#include "args/traced_loss.cuh"
#include "loss.cuh"

constexpr u32 TRACED_THREADS = 4 * TRACED_ROWS;

constexpr u32 WORD_STEP = 4 * TRACED_THREADS;

struct Interpreter {
  const TracedLoss& program;
  // This thread's first word, in shared or in global memory.
  u8* const room;
  const u32 t = threadIdx.x % 4;

  // This thread's elements of a value, one after another.
  struct Elements {
    u8* at;
    u64 step;

    DEVICE float& word(int offset = 0) const { return *reinterpret_cast<float*>(at + offset); }
    // The whole number that it is, or one that is out of any range.
    DEVICE u32 index() const { return float(u32(word())) == word() ? u32(word()) : ~0u; }
  };
  DEVICE Elements elements(Operand operand) const { return {room + operand.start, operand.step}; }

  // A vector is padded to four elements, which only sums and indices have to leave out.
  template <class Element, class... Operands>
  DEVICE static void fill(Elements to, const u8* end, Element element, Operands... operands) {
#pragma unroll 1
    do {
      to.word() = element(operands.word()...);
      ((operands.at += operands.step), ...);
    } while ((to.at += WORD_STEP) < end);
  }

  template <class Combine>
  DEVICE float reduce(Elements a, u32 length, float result, Combine combine) const {
    const u8* end = a.at + (length + 3 - t) / 4 * WORD_STEP;
#pragma unroll 1
    for (; a.at < end; a.at += WORD_STEP) result = combine(result, a.word());
    result = combine(result, __shfl_xor_sync(ALL_LANES, result, 1));
    return combine(result, __shfl_xor_sync(ALL_LANES, result, 2));
  }

  // It is off by a few units in the last place, and by the rounding of x itself.
  DEVICE static float exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
    return x;
  }
  DEVICE static float chain(float x, float y) { return x == 0.0f ? 0.0f : x * y; }
  // NaN gets through.
  DEVICE static float larger(float x, float y) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
#else
    return x > y || x != x ? x : y;
#endif
  }

  template <class Output>
  DEVICE void step(const uint4* instruction, u32 answer, u32 position, Output output) const {
    const uint4 head = __ldg(instruction), operands = __ldg(instruction + 1);
    const u32 length = head.y;
    const Elements to = elements({head.z, WORD_STEP});
    const Elements a = elements({operands.x, operands.y}), b = elements({operands.z, operands.w});
    const auto rest = [&] { return __ldg(instruction + 2); };
    const auto each = [&](auto element, auto... from) {
      fill(to, room + head.w, element, from...);
    };
    const auto one = [&](auto function) { each(function, a); };
    const auto two = [&](auto function) { each(function, a, b); };
    const auto numbered = [&](auto element) {
      each([&, i = (length > 1 ? t : 0) - 4]() mutable {
        return (i += 4) < length ? element(i) : 0.0f;
      });
    };
    const auto copy = [&](const float* from) {
      numbered([&](u32 i) { return from ? from[i] : NAN; });
    };
    switch (head.x) {
      case CONSTANT:
        to.word() = __uint_as_float(rest().z);
        break;
      case OUTPUTS:
        numbered(output);
        break;
      case ANSWER:
        to.word() = answer;
        break;
      case TARGETS:
        copy(program.targets + u64(position) * length);
        break;
      case KNOBS:
        copy(program.knobs);
        break;
      case LOOKUP:
        copy(a.index() < rest().z ? program.constants + rest().w + a.index() * length : nullptr);
        break;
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
      // In a softmax and its gradient one operand is a number, which need be loaded only once.
      case EXP:
        if (b.step) return two([](float x, float y) { return exp(x - y); });
        one([y = b.word()](float x) { return exp(x - y); });
        break;
      case CHAIN:
        if (a.step) return two([](float x, float y) { return chain(x, y); });
        each([x = a.word()](float y) { return chain(x, y); }, b);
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
      case WHERE:
        each([](float is_first, float first, float second) { return is_first ? first : second; }, a,
             b, elements({rest().x, rest().y}));
        break;
      case SUM:
        to.word() = reduce(a, rest().z, 0.0f, [](float x, float y) { return x + y; });
        break;
      case LARGEST:
        to.word() = reduce(a, rest().z, -INFINITY, larger);
        break;
      case PICK: {
        const u32 i = b.index();
        to.word() =
            __shfl_sync(ALL_LANES, i < rest().z ? a.word(i / 4 * WORD_STEP) : NAN, i % 4, 4);
        break;
      }
      case ADD_AT: {
        const u32 i = b.index();
        if (to.at != a.at) one([](float x) { return x; });
        if (i < length && i % 4 == t) to.word(i / 4 * WORD_STEP) += elements({rest().x, 0}).word();
        break;
      }
      case SHIFT:
        __syncwarp();
        numbered([&, shift = rest()](u32 i) {
          return (i += shift.w) < shift.z ? a.word(i / 4 * a.step + 4 * (i % 4 - t)) : 0.0f;
        });
        __syncwarp();
        break;
      default:
        __builtin_unreachable();
    }
  }

  // Gives a row's loss. output(i) reads one of the net's `outputs`, and set_gradient(i, value)
  // takes the derivative by it. Whole warps must call it.
  template <class Output, class SetGradient>
  DEVICE float run(u32 answer, u32 position, u32 outputs, Output output,
                   SetGradient set_gradient) const {
    const uint4* next = reinterpret_cast<const uint4*>(program.code);
    const uint4* const end = next + 3 * program.instructions;
#pragma unroll 1
    do {
      step(next, answer, position, output);
    } while ((next += 3) < end);
    Elements gradient = elements(program.gradient);
#pragma unroll 1
    for (u32 i = t; i < outputs; i += 4, gradient.at += gradient.step) {
      set_gradient(i, gradient.word());
    }
    return elements(program.loss).word();
  }
};
