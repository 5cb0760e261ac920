// The work orders for sparse optimizers, and the optimizers' formulas.
//
// A step takes one element of each of its `kTables` tables, the weight first, and its gradient. V
// is a scalar or a vector of independent lanes.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <variant>

#include "core/portable.h"
#include "core/visit.h"
#include "engine/lanes.h"
#include "engine/reducers.h"
#include "engine/rows.h"

namespace segfold {

// More vocabulary, beside that of `lanes.h`.

// For `x` and `exponent` of at least 0. A negative `x` gives NaN.
template <Number T>
SEGFOLD_INLINE T power_of(T x, T exponent) {
  return x < 0 ? square_root(x) : std::exp(exponent * std::log(x));
}

// 1 - (1 + x)**-exponent, without cancelling. For finite `x` and `exponent` of at least 0.
template <Number T>
SEGFOLD_INLINE T share_of_growth(T x, T exponent) {
  return -std::expm1(-exponent * std::log1p(x));
}

// Each optimizer's constants are worked out in double, and then rounded to the tables' type.

//   new     = accum + g*g
//   linear += grad_scale * g + shrinkage * var - power_scale * (new**p - accum**p) * var
//   var     = (clip(linear, -threshold, threshold) - linear) / (power_scale * new**p + ridge)
//
// This covers both the plain form and that in which `linear` is multiplied by the learning rate.
template <class T>
struct FtrlConstants {
  T p;
  T grad_scale;
  T shrinkage;
  T power_scale;
  T threshold;
  T ridge;
};

enum class Power : uint8_t { kZero, kHalf, kAny };

template <class T, Power kPower>
struct FtrlStep : FtrlConstants<T> {
  using Lane = T;
  static constexpr int kTables = 3;

  template <class V>
  SEGFOLD_INLINE State<V, 3> operator()(State<V, 3> old, V g) const {
    const auto [var, accum, linear] = old.slot;
    const V zero(0);
    const V grown = accum + g * g;
    // new**p, and by how much that exceeds accum**p.
    V power(1);
    V rise = zero;
    if constexpr (kPower == Power::kHalf) {
      power = square_root(grown);
      rise = select(grown == zero, zero, g * g / (power + square_root(accum)));
    } else if constexpr (kPower == Power::kAny) {
      power = power_of(grown, V(this->p));
      const V growth = lesser_of(g * g / accum, V(std::numeric_limits<T>::max()));
      rise = select(accum == zero, power, power * share_of_growth(growth, V(this->p)));
    }
    const V pull = V(this->shrinkage) - V(this->power_scale) * rise;
    const V sum = (linear + V(this->grad_scale) * g) + pull * var;
    const V clipped = lesser_of(greater_of(sum, V(-this->threshold)), V(this->threshold));
    const V divisor = V(this->power_scale) * power + V(this->ridge);
    return {select(divisor == zero, zero, (clipped - sum) / divisor), grown, sum};
  }
};

template <class T>
struct AdagradStep {
  using Lane = T;
  static constexpr int kTables = 2;

  T lr;
  T eps;

  template <class V>
  SEGFOLD_INLINE State<V, 2> operator()(State<V, 2> old, V g) const {
    const V accum = old.slot[1] + g * g;
    return {old.slot[0] - V(lr) * (g / (square_root(accum) + V(eps))), accum};
  }
};

template <class T>
struct AdamStep {
  using Lane = T;
  static constexpr int kTables = 3;

  // The learning rate with both bias corrections, and one minus each beta.
  T step_size;
  T m_rate;
  T v_rate;
  T eps;

  template <class V>
  SEGFOLD_INLINE State<V, 3> operator()(State<V, 3> old, V g) const {
    const V m = old.slot[1] + V(m_rate) * (g - old.slot[1]);
    const V v = old.slot[2] + V(v_rate) * (g * g - old.slot[2]);
    return {old.slot[0] - V(step_size) * (m / (square_root(v) + V(eps))), m, v};
  }
};

using UpdateRule = std::variant<FtrlConstants<double>, AdagradStep<double>, AdamStep<double>>;

inline constexpr int kMostTables = 3;

// Steps row `indices[e]` of the tables with `grad[e]`, in place, for each of at least one `e`. The
// indices have passed `Backend::check`; if that failed, nothing is written. The tables are float32
// or float64 like `grad`, and overlap nothing. Time and scratch do not grow with `rows`.
struct UpdateJob {
  Frame frame;
  int64_t rows = 0;
  int64_t elements = 0;
  // Without them, `e` is the row.
  Rows indices;
  // Whether the gradients of one row are added up into one step, or take a step each, in order.
  bool sums_repeats = true;
  Rows grad;
  Rows tables[kMostTables];
  UpdateRule rule;
};

// Calls `body(step)` with the step for the job's rule and dtype.
template <class Body>
void visit_step(const UpdateJob& job, Body&& body) {
  visit_among<float, double>(job.grad.dtype, [&]<class T>(T) {
    if (const auto* ftrl = std::get_if<FtrlConstants<double>>(&job.rule)) {
      const FtrlConstants<T> constants{T(ftrl->p),         T(ftrl->grad_scale),
                                       T(ftrl->shrinkage), T(ftrl->power_scale),
                                       T(ftrl->threshold), T(ftrl->ridge)};
      if (constants.p == 0) return body(FtrlStep<T, Power::kZero>{constants});
      if (constants.p == T(0.5)) return body(FtrlStep<T, Power::kHalf>{constants});
      return body(FtrlStep<T, Power::kAny>{constants});
    }
    if (const auto* adagrad = std::get_if<AdagradStep<double>>(&job.rule)) {
      return body(AdagradStep<T>{T(adagrad->lr), T(adagrad->eps)});
    }
    const auto& adam = std::get<AdamStep<double>>(job.rule);
    return body(AdamStep<T>{T(adam.step_size), T(adam.m_rate), T(adam.v_rate), T(adam.eps)});
  });
}

// A stable grouping of any number of ids, whose cost does not grow with their range: the
// `count[0]` distinct ones go to `distinct`, ascending, and `permutation[indptr[g]:indptr[g + 1]]`
// lists where the `g`th of them occurs. Beyond the count, ids are 0 and groups are empty.
struct DistinctJob {
  int64_t elements = 0;
  // Each lies in [0, most].
  Rows ids;
  int64_t most = 0;
  // Of `elements` entries each, and one more in `indptr`.
  int64_t* distinct = nullptr;
  int64_t* indptr = nullptr;
  int64_t* permutation = nullptr;
  int64_t* count = nullptr;
};

}  // namespace segfold
