// Stacks that take turns on one thread. A switch makes no system call, and ASan is told of it.
#pragma once

#include <cstddef>

namespace segfold::simulator {

class Fiber {
 public:
  // Stands for the stack of whichever thread switches away from it.
  Fiber() = default;
  // Starts in `entry`, which must not return. `number` spreads the stacks over the cache's sets.
  Fiber(void (*entry)(), int number);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // Leaves this fiber, which must be running, and returns when another switches to it.
  void switch_to(Fiber& next);

 private:
  [[noreturn]] static void start();
  void arrive();

  void (*entry_)() = nullptr;
  void* mapping_ = nullptr;
  void* stack_pointer_ = nullptr;
  // For ASan.
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* fake_stack_ = nullptr;
};

}  // namespace segfold::simulator
