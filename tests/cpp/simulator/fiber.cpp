#include "simulator/fiber.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

#include "simulator/asan.h"

// Pushes the callee-saved registers, stores the stack pointer in `*from`, and pops those at `to`.
extern "C" void segfold_switch_stacks(void** from, void* to);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .p2align 4
segfold_switch_stacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .p2align 4
  .macro each_saved_pair move
  \move x19, x20, [sp, 0]
  \move x21, x22, [sp, 16]
  \move x23, x24, [sp, 32]
  \move x25, x26, [sp, 48]
  \move x27, x28, [sp, 64]
  \move x29, x30, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
  .endm
segfold_switch_stacks:
  sub sp, sp, 160
  each_saved_pair stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  each_saved_pair ldp
  add sp, sp, 160
  ret
  .popsection
)");
#endif

namespace segfold::simulator {
namespace {

// A new stack holds what the switch pops, in words, and leaves it aligned as a call would.
#if defined(__x86_64__)
constexpr int kFrameWords = 8;
constexpr int kReturnWord = 6;
#else
constexpr int kFrameWords = 20;
constexpr int kReturnWord = 11;
#endif

constexpr size_t kGuardBytes = size_t{64} << 10;
constexpr size_t kStackBytes = size_t{512} << 10;

// The two sides of the latest switch.
Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)(), int number)
    : entry_(entry),
      mapping_(mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      stack_bytes_(kStackBytes) {
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  mprotect(mapping_, kGuardBytes, PROT_NONE);
  std::byte* const stack = static_cast<std::byte*>(mapping_) + kGuardBytes;
  const size_t stagger = static_cast<size_t>(number) % 64 * 17 * 64;
  auto* const frame = reinterpret_cast<uintptr_t*>(stack + kStackBytes - stagger) - kFrameWords;
  frame[kReturnWord] = reinterpret_cast<uintptr_t>(&start);
  stack_ = stack;
  stack_pointer_ = frame;
}

Fiber::~Fiber() {
  if (mapping_ != nullptr) munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::switch_to(Fiber& next) {
  if (&next == this) return;
  leaving = this;
  arriving = &next;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
  }
  segfold_switch_stacks(&stack_pointer_, next.stack_pointer_);
  arrive();
}

void Fiber::start() {
  arriving->arrive();
  arriving->entry_();
  std::abort();
}

void Fiber::arrive() {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack_, &leaving->stack_, &leaving->stack_bytes_);
  }
}

}  // namespace segfold::simulator
