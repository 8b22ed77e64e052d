// Moving floats between layouts: copies, transposes, and complex pairs to and from planes.
#pragma once

#include "vector.h"

namespace CHANNELKAN_NAMESPACE {

inline void copy_rows(ConstRows from, Rows to, Index rows, Index columns, float gain = 1) {
  if (from.stride == columns && to.stride == columns) columns *= std::exchange(rows, 1);
  for (Index r = 0; r < rows; ++r) {
    Index c = 0;
    _Pragma("GCC unroll 2") for (; c + kLanes <= columns; c += kLanes) {
      store(to[r] + c, load(from[r] + c) * gain);
    }
    if (c < columns) store(to[r] + c, load(from[r] + c, columns - c) * gain, columns - c);
  }
}

inline void add_to(float* total, const float* part, Index count) {
  for (Index i = 0; i < count; i += kLanes)
    store(total + i, load(total + i, count - i) + load(part + i, count - i), count - i);
}

namespace lanes {

// Interleaves one half of each group of four lanes, which is one instruction everywhere.
template <int Half>
constexpr int zip(int i) {
  return (i & ~3) + 2 * Half + (i & 3) / 2 + (i & 1) * kLanes;
}

template <int Size, int Half>
constexpr int swap_blocks(int i) {
  return (i & ~Size) + Half * Size + (i & Size ? kLanes : 0);
}

template <int Part>
constexpr int part_of_pairs(int i) {
  return 2 * i + Part;
}

template <int Part>
constexpr int part_within_quads(int i) {
  return (i & ~3) + 2 * (i & 1) + Part + (i & 2 ? kLanes : 0);
}

template <int Half>
constexpr int pairs_of_parts(int i) {
  return Half * kLanes / 2 + i / 2 + (i & 1) * kLanes;
}

}  // namespace lanes

template <int Size>
INLINE void transpose_blocks(Vec (&v)[kLanes]) {
  if constexpr (Size < kLanes) {
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i & Size) continue;
      Vec a = v[i], b = v[i | Size];
      v[i] = shuffle<lanes::swap_blocks<Size, 0>>(a, b);
      v[i | Size] = shuffle<lanes::swap_blocks<Size, 1>>(a, b);
    }
    transpose_blocks<2 * Size>(v);
  }
}

// Transposes each group of four lanes across four vectors.
INLINE void transpose_quads(Vec* v) {
  UNROLL for (int pass = 0; pass < 2; ++pass) {
    const Vec a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = shuffle<lanes::zip<0>>(a, c);
    v[1] = shuffle<lanes::zip<1>>(a, c);
    v[2] = shuffle<lanes::zip<0>>(b, d);
    v[3] = shuffle<lanes::zip<1>>(b, d);
  }
}

INLINE void transpose_square(Vec (&v)[kLanes]) {
  UNROLL for (int i = 0; i < kLanes; i += 4) transpose_quads(v + i);
  transpose_blocks<4>(v);
}

// kLanes rows of at least four columns. The loads cross the lanes, which spares the slow shuffles.
INLINE void transpose_strip(ConstRows from, Rows to, Index columns) {
  for (Index next = 0; next < columns; next += 4) {
    const Index c = std::min(next, columns - 4);  // the last four may overlap those before
    Vec v[4];
    UNROLL for (int i = 0; i < 4; ++i) v[i] = load_quads(from[i] + c, 4 * from.stride);
    transpose_quads(v);
    UNROLL for (int i = 0; i < 4; ++i) store(to[c + i], v[i]);
  }
}

INLINE void transpose_block(ConstRows from, Rows to, Index height, Index width, Index written) {
  Vec v[kLanes];
  UNROLL for (int i = 0; i < kLanes; ++i) v[i] = i < height ? load(from[i], width) : Vec{};
  transpose_square(v);
  UNROLL for (int i = 0; i < kLanes; ++i) {
    if (i < width) store(to[i], v[i], written);
  }
}

[[gnu::noinline]] inline void transpose_ragged(ConstRows from, Rows to, Index rows, Index columns,
                                               bool fill) {
  for (Index r = 0; r < rows; r += kLanes) {
    for (Index c = 0; c < columns; c += kLanes) {
      const Index height = rows - r, width = columns - c;
      if (width >= kLanes && fill)  // common, as the horizon is short
        transpose_block(from.from(r, c), to.from(c, r), height, kLanes, kLanes);
      else
        transpose_block(from.from(r, c), to.from(c, r), height, width, fill ? kLanes : height);
    }
  }
}

// to[c][r] = from[r][c]. With `fill`, the rows of `to` are zero-filled to whole vectors.
inline void transpose(ConstRows from, Rows to, Index rows, Index columns, bool fill = false) {
  Index r = 0;
  for (; columns >= 4 && r + kLanes <= rows; r += kLanes)
    transpose_strip(from.from(r), to.from(0, r), columns);
  if (r < rows) transpose_ragged(from.from(r), to.from(0, r), rows - r, columns, fill);
}

// Complex rows, with the real and imaginary parts in planes of their own.
struct Planes {
  Rows re, im;

  // The usual layout: `steps` real rows, then as many imaginary ones.
  static Planes stacked(float* data, Index steps, Index width) {
    return {{data, width}, {data + steps * width, width}};
  }
  Planes from(Index row) const { return {re.from(row), im.from(row)}; }
};

inline void copy_planes(Planes from, Planes to, Index rows, Index width) {
  copy_rows(from.re, to.re, rows, width);
  copy_rows(from.im, to.im, rows, width);
}

// The even and the odd ones of up to 2 * kLanes floats.
INLINE Complex load_pairs(const float* from, Index count) {
  if (kLanes == 8 && count >= 2 * kLanes) {  // AVX2 is slow to shuffle across its halves
    const Vec a = load_quads(from, 8), b = load_quads(from + 4, 8);
    return {shuffle<lanes::part_within_quads<0>>(a, b), shuffle<lanes::part_within_quads<1>>(a, b)};
  }
  const Vec low = load(from, count);
  const Vec high = count > kLanes ? load(from + kLanes, count - kLanes) : Vec{};
  return {shuffle<lanes::part_of_pairs<0>>(low, high), shuffle<lanes::part_of_pairs<1>>(low, high)};
}

inline void split_pairs(const float* pairs, Planes to, Index rows, Index width, float gain = 1) {
  for (Index r = 0; r < rows; ++r, pairs += 2 * width) {
    for (Index k = 0; k < width; k += kLanes) {
      const Complex value = load_pairs(pairs + 2 * k, 2 * (width - k));
      store(to.re[r] + k, value.re * gain, width - k);
      store(to.im[r] + k, value.im * gain, width - k);
    }
  }
}

inline void join_pairs(Planes from, float* pairs, Index rows, Index width, float gain = 1) {
  for (Index r = 0; r < rows; ++r, pairs += 2 * width) {
    for (Index k = 0; k < width; k += kLanes) {
      const Index rest = 2 * (width - k);
      const Vec re = load(from.re[r] + k, width - k) * gain;
      const Vec im = load(from.im[r] + k, width - k) * gain;
      store(pairs + 2 * k, shuffle<lanes::pairs_of_parts<0>>(re, im), rest);
      if (rest > kLanes)
        store(pairs + 2 * k + kLanes, shuffle<lanes::pairs_of_parts<1>>(re, im), rest - kLanes);
    }
  }
}

}  // namespace CHANNELKAN_NAMESPACE
