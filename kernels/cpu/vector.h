// The vector layer: one type, whose width is the instruction set's, on GCC/Clang extensions.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

// Each instruction set's module has a namespace of its own.
#define CHANNELKAN_NAMESPACE channelkan::CHANNELKAN_MODULE
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

namespace CHANNELKAN_NAMESPACE {

using Index = std::ptrdiff_t;
constexpr Index kLanes = CHANNELKAN_LANES;
using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index padded(Index n) { return ceil_div(n, kLanes) * kLanes; }

// Rows of floats, `stride` apart.
template <class T>
struct View {
  T* data;
  Index stride;

  T* operator[](Index row) const { return data + row * stride; }
  View from(Index row, Index column = 0) const { return {(*this)[row] + column, stride}; }
  operator View<const T>() const { return {data, stride}; }
};
using Rows = View<float>;
using ConstRows = View<const float>;

INLINE Vec splat(float value) { return value - Vec{}; }

// A typedef, because Clang drops the alignment from a `using` alias.
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));
INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
INLINE void store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// Touches only the first `count` lanes; the others are zero.
INLINE Vec load(const float* from, Index count) {
  if (count >= kLanes) [[likely]]
    return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)));
#else
  Vec value{};
  std::memcpy(&value, from, count * sizeof(float));
  return value;
#endif
}

INLINE void store(float* to, Vec value, Index count) {
  if (count >= kLanes) [[likely]]
    return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < int32_t(count)), value);
#else
  std::memcpy(to, &value, count * sizeof(float));
#endif
}

// Four floats from each of kLanes / 4 places, `stride` apart.
INLINE Vec load_quads(const float* from, [[maybe_unused]] Index stride) {
#if defined(__AVX512F__)
  Vec value = _mm512_zextps128_ps512(_mm_loadu_ps(from));
  value = _mm512_insertf32x4(value, _mm_loadu_ps(from + stride), 1);
  value = _mm512_insertf32x4(value, _mm_loadu_ps(from + 2 * stride), 2);
  return _mm512_insertf32x4(value, _mm_loadu_ps(from + 3 * stride), 3);
#elif defined(__AVX2__)
  return _mm256_loadu2_m128(from + stride, from);
#else
  float lanes[kLanes];
  for (Index i = 0; i < kLanes; i += 4, from += stride) std::memcpy(lanes + i, from, 16);
  return load(lanes);
#endif
}

// A NaN in `value` passes through both.
INLINE Vec at_least(Vec value, Vec floor) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_max_ps(floor, value);  // GCC makes a slower compare and blend of the line below
#else
  return floor > value ? floor : value;
#endif
}

INLINE Vec at_most(Vec value, Vec ceiling) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_min_ps(ceiling, value);
#else
  return ceiling < value ? ceiling : value;
#endif
}

// Lane i of the result is lane `Source(i)` of `a` followed by `b`.
template <auto Source, int... Lane>
INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{int32_t(Source(Lane))...});
#endif
}

template <auto Source>
INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Source>(a, b, std::make_integer_sequence<int, kLanes>{});
}

template <int Gap>
constexpr int partner_lane(int i) {
  return i ^ Gap;
}

// Every lane gets the lanes' sum, added in a fixed order.
template <int Gap = kLanes / 2>
INLINE Vec lane_sum(Vec value) {
  value += shuffle<partner_lane<Gap>>(value, value);
  if constexpr (Gap > 1) value = lane_sum<Gap / 2>(value);
  return value;
}

struct Complex {
  Vec re, im;

  Complex() = default;
  INLINE Complex(Vec re, Vec im) : re(re), im(im) {}
  // GCC would copy the struct 16 bytes at a time, and a load of a whole vector would then stall.
  INLINE Complex(const Complex& other) : re(other.re), im(other.im) {}
  INLINE Complex& operator=(const Complex& other) {
    re = other.re;
    im = other.im;
    return *this;
  }
};

INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
INLINE Complex operator*(Complex a, Vec b) { return {a.re * b, a.im * b}; }
INLINE Complex conj(Complex a) { return {a.re, -a.im}; }
INLINE Vec power(Complex a) { return a.re * a.re + a.im * a.im; }

// sum + a * b, in four fused multiply-adds.
INLINE Complex add_product(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

// sum + conj(a) * b.
INLINE Complex add_conjugate_product(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re + a.im * b.im, sum.im + a.re * b.im - a.im * b.re};
}

}  // namespace CHANNELKAN_NAMESPACE
