// The loop for rows of one value: vectors run along a segment. The lanes of as many segments as a
// vector has lanes are then merged together, which costs each segment one merge.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/kernels/fold.h"

namespace segfold::cpu::SEGFOLD_TARGET {

template <class Mask, class V, int kSlots>
SEGFOLD_INLINE State<V, kSlots> select_state(Mask mask, State<V, kSlots> yes, State<V, kSlots> no) {
  SEGFOLD_UNROLL
  for (int k = 0; k < kSlots; ++k) yes.slot[k] = select(mask, yes.slot[k], no.slot[k]);
  return yes;
}

// Lane `i` takes every element whose distance from `begin` is `i` modulo the vector's size.
template <class R, class V, class T>
SEGFOLD_INLINE State<V, R::kSlots> fold_into_lanes(const T* values, int begin, int end) {
  constexpr int kStep = V::kSize;
  // Independent chains hide the latency of each step.
  constexpr int kChains = R::kSlots == 1 || R::kHasPosition ? 4 : 2;
  State<V, R::kSlots> state = R::identity(V(begin));
  V position = V::lane_numbers() + V(begin);
  if (end - begin >= 4 * kChains * kStep) {
    State<V, R::kSlots> chains[kChains];
    SEGFOLD_UNROLL
    for (int i = 0; i < kChains; ++i) chains[i] = state;
    for (; end - begin >= kChains * kStep; begin += kChains * kStep) {
      SEGFOLD_UNROLL
      for (int i = 0; i < kChains; ++i) {
        chains[i] = R::add(chains[i], V::load(values + begin + i * kStep), position + V(i * kStep));
      }
      position = position + V(kChains * kStep);
    }
    state = chains[0];
    SEGFOLD_UNROLL
    for (int i = 1; i < kChains; ++i) state = R::merge(state, chains[i]);
  }
  for (; end - begin > kStep; begin += kStep, position = position + V(kStep)) {
    state = R::add(state, V::load(values + begin), position);
  }
  const auto with_rest = R::add(state, V::load(values + begin), position);
  return select_state(V::first(end - begin), with_rest, state);
}

// Lane `i` of the result merges all lanes of `states[i]`. `merge` joins two states.
template <class V, int kSlots, class Merge>
SEGFOLD_INLINE State<V, kSlots> merge_across(State<V, kSlots>* states, Merge merge) {
  for (int count = V::kSize / 2; count > 0; count /= 2) {
    for (int i = 0; i < count; ++i) {
      State<V, kSlots> even;
      State<V, kSlots> odd;
      SEGFOLD_UNROLL
      for (int k = 0; k < kSlots; ++k) {
        even.slot[k] = even_lanes(states[2 * i].slot[k], states[2 * i + 1].slot[k]);
        odd.slot[k] = odd_lanes(states[2 * i].slot[k], states[2 * i + 1].slot[k]);
      }
      states[i] = merge(even, odd);
    }
  }
  return states[0];
}

template <class R, class T, class Lane>
[[gnu::noinline]] void fold_values(const Chunk<Lane> chunk) {
  using V = Pack<Lane>;
  using Lanes = State<V, R::kSlots>;
  for (int first = 0; first < chunk.segments; first += V::kSize) {
    const int32_t* bounds = chunk.bounds + first;
    Lanes states[V::kSize];
    Lane counts[V::kSize];
    for (int i = 0; i < V::kSize; ++i) counts[i] = static_cast<Lane>(bounds[i + 1] - bounds[i]);
    for (int i = 0; i < V::kSize; ++i) {
      states[i] =
          fold_into_lanes<R, V>(static_cast<const T*>(chunk.rows), bounds[i], bounds[i + 1]);
    }
    Lanes state = merge_across(states, [](Lanes a, Lanes b) { return R::merge(a, b); });
    if (chunk.initial != nullptr) {
      state = R::merge(R::add(R::identity(V(-1)), V::load(chunk.initial + first), V(-1)), state);
    }
    if constexpr (R::kFinishesVectors) {
      if (chunk.finish != nullptr) {
        state = R::finish(state, V::load(counts), *chunk.finish);
        Lanes empty = R::identity(V(-1));
        empty.slot[0] = V(chunk.fill);
        if (chunk.initial == nullptr) state = select_state(V::load(counts) == V(0), empty, state);
      }
    }
    SEGFOLD_UNROLL
    for (int k = 0; k < R::kSlots; ++k) state.slot[k].store(chunk.out[k] + first);
  }
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
