// A Highway vector behind the vocabulary of `engine/lanes.h`.
//
// Every file in this folder is compiled once for each instruction set, with that set's flags and in
// its own namespace SEGFOLD_TARGET. Templates from outside may thus inline vector code.
#pragma once

#include <hwy/highway.h>
// After highway.h, which it needs.
#include <hwy/contrib/math/math-inl.h>

#include <cstdint>
#include <type_traits>

#include "core/half.h"
#include "core/portable.h"
#include "engine/lanes.h"

namespace segfold::cpu::SEGFOLD_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

// Lanes in a full vector.
template <class T>
inline constexpr int kLanes = HWY_MAX_BYTES / sizeof(T);

// Room after a buffer's data, so that whole vectors may be read and written across its end.
inline constexpr int kPadding = 64;

template <class T, int kCount>
struct PackMask {
  using Tag = hn::CappedTag<T, kCount>;
  hn::Mask<Tag> raw;

  friend SEGFOLD_INLINE PackMask operator!(PackMask a) { return {hn::Not(a.raw)}; }
  friend SEGFOLD_INLINE PackMask either(PackMask a, PackMask b) { return {hn::Or(a.raw, b.raw)}; }
  friend SEGFOLD_INLINE PackMask both(PackMask a, PackMask b) { return {hn::And(a.raw, b.raw)}; }
};

template <class T, int kCount = kLanes<T>>
struct Pack {
  using Lane = T;
  using Tag = hn::CappedTag<T, kCount>;
  using Raw = hn::Vec<Tag>;
  using Mask = PackMask<T, kCount>;
  static constexpr int kSize = kCount;
  static constexpr bool kFloating = std::is_floating_point_v<T>;

  Raw raw;

  Pack() = default;
  SEGFOLD_INLINE Pack(Raw vector) : raw(vector) {}  // NOLINT(google-explicit-constructor)
  template <Number Value>
  SEGFOLD_INLINE explicit Pack(Value value) : raw(hn::Set(Tag(), static_cast<T>(value))) {}

  // 0, 1, 2, ...
  static SEGFOLD_INLINE Pack lane_numbers() { return hn::Iota(Tag(), 0); }
  // For `count` from 0 to kSize.
  static SEGFOLD_INLINE Mask first(int count) { return {hn::FirstN(Tag(), count)}; }

  static SEGFOLD_INLINE Pack load(const T* from) { return hn::LoadU(Tag(), from); }
  static SEGFOLD_INLINE Pack load(const BFloat16* from) {
    const hn::Rebind<uint16_t, Tag> halves;
    const auto words = hn::PromoteTo(hn::Rebind<uint32_t, Tag>(), hn::LoadU(halves, &from->bits));
    return hn::BitCast(Tag(), hn::ShiftLeft<16>(words));
  }
  static SEGFOLD_INLINE Pack load(const Float16* from) {
    if constexpr (kConvertsFloat16) {
      const hn::Rebind<hwy::float16_t, Tag> halves;
      return hn::PromoteTo(Tag(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
    } else {
      T values[kCount];
      for (int lane = 0; lane < kCount; ++lane) values[lane] = to_float(from[lane]);
      return load(values);
    }
  }

  SEGFOLD_INLINE void store(T* to) const { hn::StoreU(raw, Tag(), to); }
  // Rounds by hand, since Highway 1.0 truncates.
  SEGFOLD_INLINE void store(BFloat16* to) const {
    const hn::Rebind<uint32_t, Tag> words;
    const auto bits = hn::BitCast(words, raw);
    const auto upper = hn::ShiftRight<16>(bits);
    const auto half_step = hn::Add(hn::Set(words, 0x7FFF), hn::And(upper, hn::Set(words, 1)));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(raw)), hn::Or(upper, hn::Set(words, 0x40)),
                       hn::ShiftRight<16>(hn::Add(bits, half_step)));
    const hn::Rebind<uint16_t, Tag> halves;
    hn::StoreU(hn::TruncateTo(halves, rounded), halves, &to->bits);
  }
  SEGFOLD_INLINE void store(Float16* to) const {
    if constexpr (kConvertsFloat16) {
      const hn::Rebind<hwy::float16_t, Tag> halves;
      hn::StoreU(hn::DemoteTo(halves, raw), halves, reinterpret_cast<hwy::float16_t*>(to));
    } else {
      T values[kCount];
      store(values);
      for (int lane = 0; lane < kCount; ++lane) to[lane] = to_float16(values[lane]);
    }
  }

  friend SEGFOLD_INLINE Pack operator+(Pack a, Pack b) { return hn::Add(a.raw, b.raw); }
  friend SEGFOLD_INLINE Pack operator-(Pack a, Pack b) { return hn::Sub(a.raw, b.raw); }
  friend SEGFOLD_INLINE Pack operator*(Pack a, Pack b) { return hn::Mul(a.raw, b.raw); }
  friend SEGFOLD_INLINE Pack operator/(Pack a, Pack b) { return hn::Div(a.raw, b.raw); }
  friend SEGFOLD_INLINE Mask operator<(Pack a, Pack b) { return {hn::Lt(a.raw, b.raw)}; }
  friend SEGFOLD_INLINE Mask operator==(Pack a, Pack b) { return {hn::Eq(a.raw, b.raw)}; }
  friend SEGFOLD_INLINE Mask operator<=(Pack a, Pack b) {
    if constexpr (kFloating) {
      return {hn::Le(a.raw, b.raw)};
    } else {
      return !(b < a);
    }
  }

  friend SEGFOLD_INLINE Pack select(Mask mask, Pack yes, Pack no) {
    return hn::IfThenElse(mask.raw, yes.raw, no.raw);
  }
  friend SEGFOLD_INLINE Mask is_nan(Pack x) {
    if constexpr (kFloating) {
      return {hn::IsNaN(x.raw)};
    } else {
      return first(0);
    }
  }
  // x86 returns its second operand if either is NaN. What Arm does depends on Highway's version.
  friend SEGFOLD_INLINE Pack greater_of(Pack x, Pack kept) {
    return HWY_ARCH_X86 || !kFloating ? Pack(hn::Max(x.raw, kept.raw)) : select(kept < x, x, kept);
  }
  friend SEGFOLD_INLINE Pack lesser_of(Pack x, Pack kept) {
    return HWY_ARCH_X86 || !kFloating ? Pack(hn::Min(x.raw, kept.raw)) : select(x < kept, x, kept);
  }
  friend SEGFOLD_INLINE Pack plus(Pack a, Pack b) { return a + b; }
  friend SEGFOLD_INLINE Pack times(Pack a, Pack b) { return a * b; }
  friend SEGFOLD_INLINE Pack magnitude(Pack x) { return hn::Abs(x.raw); }
  friend SEGFOLD_INLINE Pack square_root(Pack x) { return hn::Sqrt(x.raw); }
  // Highway's Exp is defined down to where its result is 0 already.
  friend SEGFOLD_INLINE Pack exp_of_negative(Pack x) {
    return hn::Exp(Tag(), hn::Max(x.raw, Pack(sizeof(T) == 4 ? -105 : -1001).raw));
  }
  friend SEGFOLD_INLINE Pack log_of_total(Pack x) { return hn::Log(Tag(), x.raw); }
  friend SEGFOLD_INLINE Pack high_word(Pack x) { return hn::ShiftRight<32>(x.raw); }
  friend SEGFOLD_INLINE Pack low_word(Pack x) { return hn::And(x.raw, Pack(0xFFFFFFFF).raw); }

  // The even lanes of `a` followed by those of `b`, and likewise the odd ones.
  friend SEGFOLD_INLINE Pack even_lanes(Pack a, Pack b) {
    return hn::ConcatEven(Tag(), b.raw, a.raw);
  }
  friend SEGFOLD_INLINE Pack odd_lanes(Pack a, Pack b) {
    return hn::ConcatOdd(Tag(), b.raw, a.raw);
  }

 private:
  // Without the instructions, Highway's conversions lose infinities and round differently.
  static constexpr bool kConvertsFloat16 = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2;
};

// Whether `Pack<Lane>` loads and stores elements of type T.
template <class Lane, class T>
inline constexpr bool kPacks = std::is_same_v<Lane, T> ||
                               (std::is_same_v<Lane, float> && kIsHalf<T>);

}  // namespace segfold::cpu::SEGFOLD_TARGET
