// A user's loss of one row, with its gradient, as a list of instructions. src/ops/loss/traced makes
// the list, and kernels/traced_loss.cuh runs it.
#pragma once
#include "common.cuh"

// Element i of the result, where an operand that is one number stands for all of its elements.
//
//   CONSTANT            the bits `first`
//   OUTPUTS, ANSWER     the net's output i; the row's class
//   TARGETS, KNOBS      the row's target i; the model's knob i
//   LOOKUP              element i of row a, in a table of `first` rows from the constant `second`
//   ADD to SOFTPLUS     that function of a[i] and b[i]; a comparison gives 0 or 1
//   EXP                 the exponential of a[i] - b[i]
//   CHAIN               a[i] b[i], but 0 where a[i] is, whatever b[i] is
//   WHERE               b[i] where a[i] is not 0, and else c[i]
//   SUM, LARGEST        that of a's `first` elements
//   PICK                a[b], where a has `first` elements
//   ADD_AT              a[i], plus c where i is b
//   SHIFT               a[i + second] if that is among a's `first` elements, and else 0
//
// An index that is out of range picks or looks up NaN.
constexpr u32 CONSTANT = 0, OUTPUTS = 1, ANSWER = 2, TARGETS = 3, KNOBS = 4, LOOKUP = 5;
constexpr u32 ADD = 6, SUB = 7, MUL = 8, DIV = 9, POW = 10, LESS = 11, EQUAL = 12, EXP = 13,
              LOG = 14;
constexpr u32 SQRT = 15, SIGMOID = 16, SOFTPLUS = 17, CHAIN = 18, WHERE = 19;
constexpr u32 SUM = 20, LARGEST = 21, PICK = 22, ADD_AT = 23, SHIFT = 24;

// The values of so many rows are worked out together. Their room has that many floats for each
// element, and a value starts at a multiple of four elements.
constexpr u32 TRACED_ROWS = 64;

// Where a value starts in the room, and the bytes from four of its elements to the next four. Those
// are 0 for a number.
struct Operand {
  u32 start, step;
};

// It is loaded in three parts, of which most operations need two.
struct Instruction {
  u32 operation, length;
  u32 to, end;  // the bytes of the room that the result takes
  Operand a, b, c;
  u32 first, second;
};

struct TracedLoss {
  const Instruction* code;                   // null if the loss is one of ours
  const float *constants, *knobs, *targets;  // the targets are [position][target]
  float* room;
  u32 instructions, room_floats;
  Operand loss, gradient;
};

struct TracedLossArgs {
  Batch batch;
  TracedLoss traced;    // that of model 0
  const float* logits;  // [model][tile][head][TILE]
  float *dlogits, *totals;
  u32 models, heads, knobs;
};
