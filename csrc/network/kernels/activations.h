// Activations on vectors. Where the result is stored as bf16, they are computed only as exactly as that can hold.
#pragma once

#include "network/kernels/vector.h"

namespace yolort::network::YOLORT_INSTRUCTION_SET {

// e^(x * sign), within 2e-7 of itself, or else within 1e-4.
template <bool kExact>
YOLORT_ALWAYS_INLINE Vector exponential(Vector x, float sign) {
  const Vector power = x * splat(sign * 1.44269504f), f = fraction(power);
  Vector series;
  if constexpr (kExact) {
    series = fma(fma(splat(1.8775767e-3f), f, splat(8.9893397e-3f)), f, splat(5.5826318e-2f));
    series = fma(fma(fma(series, f, splat(2.4015361e-1f)), f, splat(6.9315308e-1f)), f, splat(9.9999994e-1f));
  } else {
    series =
        fma(fma(fma(splat(7.8024521e-2f), f, splat(2.2606716e-1f)), f, splat(6.9583356e-1f)), f, splat(9.9992520e-1f));
  }
  return times_power_of_two(series, power);
}

template <bool kExact>
YOLORT_ALWAYS_INLINE Vector quotient(Vector a, Vector b) {
  return kExact ? a / b : a * rough_reciprocal(b);
}

YOLORT_ALWAYS_INLINE Vector leaky(Vector x, Vector slope) { return max(x * slope, x); }

YOLORT_ALWAYS_INLINE Vector hard_sigmoid(Vector x, Vector slope) {
  return min(splat(1), max(splat(0), fma(x, slope, splat(0.5f))));
}

template <bool kExact>
YOLORT_ALWAYS_INLINE Vector swish(Vector x) {
  return quotient<kExact>(x, splat(1) + exponential<kExact>(x, -1));
}

// Calls body(activate), where activate(Vector) is `activation` as a function. The switch then stays outside body's
// loops.
template <class Element, class Body>
YOLORT_ALWAYS_INLINE void with_activation(Activation activation, Body body) {
  constexpr bool kExact = std::is_same_v<Element, float>;
  switch (activation.kind) {
    case ActivationKind::kLinear:
      return body([](Vector x) { return x; });
    case ActivationKind::kLeaky:
      return body([slope = splat(activation.slope)](Vector x) { return leaky(x, slope); });
    case ActivationKind::kRelu6:
      return body([](Vector x) { return min(splat(6), max(splat(0), x)); });
    case ActivationKind::kLogistic:
      return body([](Vector x) { return quotient<kExact>(splat(1), splat(1) + exponential<kExact>(x, -1)); });
    case ActivationKind::kSwish:
      return body([](Vector x) { return swish<kExact>(x); });
    case ActivationKind::kMish:  // tanh(ln(1 + e)) = n / (n + 2)
      return body([](Vector x) {
        const Vector e = exponential<kExact>(min(splat(20), x), 1), n = e * (e + splat(2));
        return quotient<kExact>(x * n, n + splat(2));
      });
    case ActivationKind::kHardSigmoid:
      return body([slope = splat(activation.slope)](Vector x) { return hard_sigmoid(x, slope); });
    case ActivationKind::kHardSwish:
      return body([](Vector x) { return x * hard_sigmoid(x, splat(1.f / 6)); });
  }
}

}  // namespace yolort::network::YOLORT_INSTRUCTION_SET
