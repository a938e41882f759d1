// A stack that can be left and resumed. On x86-64 the switch is written out, because swapcontext
// makes a system call for the signal mask and is over ten times slower.
#pragma once
#include <cstdint>
#include <cstdlib>

#ifdef __x86_64__
extern "C" void emulator_switch(void** save, void* load);
asm(R"(
  .pushsection .text
  .hidden emulator_switch
  .globl emulator_switch
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#else
#include <ucontext.h>
#endif

namespace emulator {

class Fiber {
 public:
  // `entry` must never return. `stagger` moves the stack's top, so that the stacks of a block's
  // threads do not all fall in the same cache sets.
  void start(void (*entry)(), unsigned stagger) {
    if (!stack_) stack_ = static_cast<char*>(std::aligned_alloc(4096, STACK_BYTES));
    const size_t size = STACK_BYTES - stagger % 64 * 64;
#ifdef __x86_64__
    void** top = reinterpret_cast<void**>(stack_ + size);
    top[-1] = nullptr;  // where `entry` would return to
    top[-2] = reinterpret_cast<void*>(entry);
    pointer_ = top - 8;  // under the six registers that the switch pops
#else
    getcontext(&context_);
    context_.uc_stack = {stack_, 0, size};
    makecontext(&context_, entry, 0);
#endif
  }

  void switch_to(Fiber& next) {
#ifdef __x86_64__
    emulator_switch(&pointer_, next.pointer_);
#else
    swapcontext(&context_, &next.context_);
#endif
  }

 private:
  static constexpr size_t STACK_BYTES = 128 << 10;
  char* stack_ = nullptr;
#ifdef __x86_64__
  void* pointer_ = nullptr;
#else
  ucontext_t context_;
#endif
};

}  // namespace emulator
