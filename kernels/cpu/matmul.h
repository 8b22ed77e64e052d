// The matrix product behind the convolutions, the DFT over time and the dense layers.
#pragma once

#include "layout.h"
#include "memory.h"

namespace CHANNELKAN_NAMESPACE {

constexpr Index kPanel = 2 * kLanes;          // columns of one register tile
constexpr Index kTileRows = 6;                // 12 sums and 3 operands fit AVX2's 16 registers
constexpr Index kDepthBlock = 4096 / kPanel;  // 16 KB of a panel stay in L1 while the rows pass

// The left operand is read one float at a time, so it may have any strides.
struct Left {
  const float* data;
  Index row_stride, depth_stride;

  Left(const float* data, Index row_stride, Index depth_stride)
      : data(data), row_stride(row_stride), depth_stride(depth_stride) {}
  template <class T>
  Left(View<T> rows) : Left(rows.data, rows.stride, 1) {}
  static Left transposed(ConstRows rows) { return {rows.data, 1, rows.stride}; }
  Left from(Index row, Index depth) const {
    return {data + row * row_stride + depth * depth_stride, row_stride, depth_stride};
  }
};

// The right operand is read in panels of kPanel columns.
struct Right {
  const float* data;
  Index depth_stride, panel_stride;

  Right(const float* data, Index depth_stride, Index panel_stride)
      : data(data), depth_stride(depth_stride), panel_stride(panel_stride) {}
  template <class T>
  Right(View<T> rows) : Right(rows.data, rows.stride, kPanel) {}
  static Right packed(const float* data, Index depth) { return {data, kPanel, depth * kPanel}; }
  Right from(Index depth, Index column) const {
    return {data + depth * depth_stride + column / kPanel * panel_stride + column % kPanel,
            depth_stride, panel_stride};
  }
};

struct Fp32 {
  static INLINE Vec multiply_add(Vec sum, Vec a, Vec b) { return sum + a * b; }
};

// Each lane holds two bf16 values, neighbours along the depth.
struct Bf16Pairs {
#ifdef __AVX512BF16__
  static constexpr bool kBuilt = true;
  static bool available() { return __builtin_cpu_supports("avx512bf16"); }
  static INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  }
#else
#ifdef CHANNELKAN_EMULATED
  static constexpr bool kBuilt = true;
#else
  static constexpr bool kBuilt = false;
#endif
  static bool available() { return kBuilt; }
  static INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
    const Words x = (Words)a, y = (Words)b;
    return sum + (Vec)(x & 0xffff0000) * (Vec)(y & 0xffff0000) + (Vec)(x << 16) * (Vec)(y << 16);
  }
#endif

  static INLINE Vec pack(Vec even, Vec odd) {
    return (Vec)((((Words)even + 0x8000) >> 16) | (((Words)odd + 0x8000) & 0xffff0000));
  }
};

// One register tile. A `Ragged` tile is one vector wide and touches only `columns` lanes.
template <class Product, int Height, int Width, bool Ragged>
INLINE void multiply_tile(Left a, Right b, ConstRows ahead, Rows c, Index depth, Index columns,
                          bool accumulate) {
  const Index count = Ragged ? columns : kLanes;
  Vec sum[Height][Width] = {};
  _Pragma("GCC unroll 2") for (Index d = 0; d < depth; ++d) {
    const float* left = a.data + d * a.depth_stride;
    const float* right = b.data + d * b.depth_stride;
    __builtin_prefetch(ahead[d], 0, 2);
    Vec row[Width];
    UNROLL for (int v = 0; v < Width; ++v) {
      row[v] = load(right + v / 2 * b.panel_stride + v % 2 * kLanes, count);
    }
    UNROLL for (int r = 0; r < Height; ++r) {
      const Vec factor = splat(left[r * a.row_stride]);
      UNROLL for (int v = 0; v < Width; ++v) {
        sum[r][v] = Product::multiply_add(sum[r][v], factor, row[v]);
      }
    }
  }
  if (accumulate) {
    UNROLL for (int r = 0; r < Height; ++r) {
      UNROLL for (int v = 0; v < Width; ++v) sum[r][v] += load(c[r] + v * kLanes, count);
    }
  }
  UNROLL for (int r = 0; r < Height; ++r) {
    UNROLL for (int v = 0; v < Width; ++v) store(c[r] + v * kLanes, sum[r][v], count);
  }
}

// How rows are cut into tiles: evenly, since a short tile can't hide the latency of a multiply-add.
struct RowTiles {
  explicit RowTiles(Index rows) {
    const Index tiles = ceil_div(rows, kTileRows);
    height = rows > 4 * kTileRows || tiles == 1 ? std::min(rows, kTileRows) : ceil_div(rows, tiles);
    shorter = tiles * height - rows, tall = tiles - shorter;
    pace = tiles == 1 ? kPanel : ceil_div(kPanel, tiles);
  }
  Index height, tall, shorter, pace;
};

template <class Product, int Height, int Width, bool Ragged>
[[gnu::noinline]] void multiply_strips(const Left& a, const Right& b, const Rows& c,
                                       const RowTiles& rows, Index depth, Index columns,
                                       bool accumulate) {
  Right right = b;
  for (Index column = 0; column < columns; column += Width * kLanes) {
    // Each tile fetches its share of the next panel, which may lie in memory, as it goes.
    ConstRows ahead{right.data + right.panel_stride, rows.pace};
    Left left = a;
    Rows out = c.from(0, column);
    const auto run = [&]<int H>(Index tiles) __attribute__((always_inline)) {
      for (; tiles; --tiles, left = left.from(H, 0), out = out.from(H), ahead = ahead.from(depth))
        multiply_tile<Product, H, Width, Ragged>(left, right, ahead, out, depth, columns,
                                                 accumulate);
    };
    run.template operator()<Height>(rows.tall);
    if constexpr (Height > 3) run.template operator()<Height - 1>(rows.shorter);
    right.data += Width / 2 * right.panel_stride;
  }
}

template <class Product, int Width, bool Ragged = false>
INLINE void multiply_columns(const Left& a, const Right& b, const Rows& c, const RowTiles& rows,
                             Index depth, Index columns, bool accumulate) {
  [&]<int... H>(std::integer_sequence<int, H...>) __attribute__((always_inline)) {
    ((rows.height == H + 1 ? multiply_strips<Product, H + 1, Width, Ragged>(a, b, c, rows, depth,
                                                                            columns, accumulate)
                           : void()),
     ...);
  }(std::make_integer_sequence<int, kTileRows>{});
}

// c[rows, columns] = a[rows, depth] * b[depth, columns], or c plus that.
template <class Product = Fp32>
void multiply(const Left& a, const Right& b, const Rows& c, Index rows, Index depth, Index columns,
              bool accumulate = false) {
  const RowTiles tiles(rows);
  // A lone row takes several panels at once, so that enough loads are in flight.
  const Index done = rows == 1 ? columns & -(4 * kPanel) : 0;
  if (done) multiply_strips<Product, 1, 8, false>(a, b, c, tiles, depth, done, accumulate);
  const Index panels = columns & -kPanel, vectors = columns & -kLanes;
  for (Index d = 0; d < depth; d += kDepthBlock, accumulate = true) {
    const Index block = std::min(kDepthBlock, depth - d);
    const Left left = a.from(0, d);
    if (panels > done)
      multiply_columns<Product, 2>(left, b.from(d, done), c.from(0, done), tiles, block,
                                   panels - done, accumulate);
    if (vectors > panels)
      multiply_columns<Product, 1>(left, b.from(d, panels), c.from(0, panels), tiles, block, kLanes,
                                   accumulate);
    if (columns > vectors)
      multiply_columns<Product, 1, true>(left, b.from(d, vectors), c.from(0, vectors), tiles, block,
                                         columns - vectors, accumulate);
  }
}

// `multiply` for operands that don't fit the cache: it packs `b`, or b[columns, depth] if
// `Transposed`, a slab at a time.
template <bool Transposed>
void multiply_large(ConstRows a, ConstRows b, Rows c, Index rows, Index depth, Index columns,
                    bool accumulate) {
  constexpr Index kRowBlock = 11 * kTileRows;
  const Index slab = ceil_div(depth, ceil_div(depth, kDepthBlock));
  Scratch<> packed(ceil_div(columns, kPanel) * slab * kPanel);
  for (Index d = 0; d < depth; d += slab, accumulate = true) {
    const Index count = std::min(slab, depth - d);
    // Either way `b` is read along its rows, which the prefetcher can follow.
    if constexpr (Transposed) {
      for (Index at = 0; at < columns; at += kPanel)
        transpose(b.from(at, d), {&packed[at * count], kPanel}, std::min(kPanel, columns - at),
                  count, true);
    } else {
      for (Index i = 0; i < count; ++i)
        for (Index at = 0; at < columns; at += kLanes)
          store(&packed[(at / kPanel * count + i) * kPanel + at % kPanel],
                load(b[d + i] + at, columns - at));
    }
    for (Index row = 0; row < rows; row += kRowBlock)
      multiply(a.from(row, d), Right::packed(packed.data(), count), c.from(row),
               std::min(kRowBlock, rows - row), count, columns, accumulate);
  }
}

// Right operands of one shape that are used many times, stored panel by panel in fp32 or bf16.
class PackedMatrices {
 public:
  // fill(matrix, first, width, to) writes `width` of a matrix's columns, in whole vectors.
  template <class Fill>
  PackedMatrices(Index count, Index depth, Index columns, bool bf16, const Fill& fill)
      : depth_(depth),
        columns_(columns),
        bf16_(bf16 && Bf16Pairs::available()),
        data_(count * size()) {
    Scratch<> wide(bf16_ ? depth * kPanel : 0);
    Rows panel{data_.data(), kPanel};
    for (Index matrix = 0; matrix < count; ++matrix) {
      for (Index first = 0; first < columns; first += kPanel, panel = panel.from(words())) {
        const Rows fp32 = bf16_ ? wide.rows(kPanel) : panel;
        const Index width = std::min(kPanel, columns - first);
        fill(matrix, first, width, fp32);
        for (Index d = 0; bf16_ && d < depth; d += 2) {
          for (Index c = 0; c < width; c += kLanes) {
            const Vec odd = d + 1 < depth ? load(fp32[d + 1] + c) : Vec{};
            store(panel[d / 2] + c, Bf16Pairs::pack(load(fp32[d] + c), odd));
          }
        }
      }
    }
  }

  // out = in * a matrix. The rows of `out` are written in whole vectors.
  void apply(Index matrix, ConstRows in, Rows out, Index rows) const {
    const Right weights = Right::packed(data_.data() + matrix * size(), words());
    if (!bf16_) return multiply(in, weights, out, rows, depth_, padded(columns_));
    if constexpr (Bf16Pairs::kBuilt) {
      Scratch<> narrowed(rows * padded(words()));
      const Rows pairs = narrowed.rows(padded(words()));
      for (Index r = 0; r < rows; ++r) {
        for (Index d = 0; d < depth_; d += 2 * kLanes) {
          const Complex parts = load_pairs(in[r] + d, depth_ - d);
          store(pairs[r] + d / 2, Bf16Pairs::pack(parts.re, parts.im));
        }
      }
      multiply<Bf16Pairs>(pairs, weights, out, rows, words(), padded(columns_));
    }
  }

 private:
  Index words() const { return bf16_ ? ceil_div(depth_, 2) : depth_; }
  Index size() const { return ceil_div(columns_, kPanel) * kPanel * words(); }

  Index depth_, columns_;
  bool bf16_;
  Buffer data_;
};

}  // namespace CHANNELKAN_NAMESPACE
