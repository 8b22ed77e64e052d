// The unitary DFT over the subcarriers, for any length. Each lane carries one row, so the
// butterflies need no shuffles.
#pragma once

#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

#include "layout.h"
#include "memory.h"

namespace CHANNELKAN_NAMESPACE {

// cos and sin of 2 pi i / n, exact on the axes.
inline std::pair<double, double> unit_root(Index i, Index n) {
  const double angle = 2 * std::numbers::pi * double(i) / double(n);
  const double c = std::cos(angle), s = std::sin(angle);
  return 4 * i % n ? std::pair{c, s} : std::pair{std::round(c), std::round(s)};
}

INLINE Complex operator*(Complex a, std::complex<float> b) {
  return {a.re * b.real() - a.im * b.imag(), a.re * b.imag() + a.im * b.real()};
}

// Stockham's mixed-radix FFT, unscaled, for lengths with small prime factors.
class MixedRadixFft {
 public:
  static constexpr Index kLargestRadix = 61;

  static std::vector<Index> radices(Index size) {
    std::vector<Index> found;
    for (; size % 4 == 0; size /= 4) found.push_back(4);
    for (Index radix = 2; size > 1; ++radix)
      for (; size % radix == 0; size /= radix) found.push_back(radix);
    return found;
  }

  explicit MixedRadixFft(Index size) : size_(size), radices_(radices(size)) {
    for (Index i = 0; i < size; ++i) {
      const auto [cosine, sine] = unit_root(i, size);
      roots_.emplace_back(cosine, -sine);
    }
  }

  Index size() const { return size_; }

  // Leaves the result in `data`, which may have changed places with `spare`.
  void run(Complex*& data, Complex*& spare) const {
    Index stride = 1;
    for (Index radix : radices_) {
      if (radix == 4)
        pass<4>(data, spare, stride, 4);
      else if (radix == 2)
        pass<2>(data, spare, stride, 2);
      else if (radix == 3)
        pass<3>(data, spare, stride, 3);
      else if (radix == 5)
        pass<5>(data, spare, stride, 5);
      else
        pass<kLargestRadix>(data, spare, stride, radix);
      std::swap(data, spare);
      stride *= radix;
    }
  }

 private:
  template <int Most>
  INLINE void pass(const Complex* in, Complex* out, Index stride, Index radix) const {
    const Index gap = size_ / radix;
    std::complex<float> turns[Most];
    for (Index k = 0; k < radix; ++k) turns[k] = roots_[k * gap];
    for (Index start = 0; start < gap; start += stride) {
      for (Index q = 0; q < stride; ++q) {
        const Complex* a = in + start + q;
        const auto put = [&](Index k, Complex value) {
          out[radix * start + k * stride + q] = k && start ? value * roots_[k * start] : value;
        };
        if constexpr (Most == 2) {
          put(0, a[0] + a[gap]);
          put(1, a[0] - a[gap]);
        } else if constexpr (Most == 4) {
          const Complex even_sum = a[0] + a[2 * gap], even_difference = a[0] - a[2 * gap];
          const Complex odd_sum = a[gap] + a[3 * gap], odd_difference = a[gap] - a[3 * gap];
          put(0, even_sum + odd_sum);
          put(1, {even_difference.re + odd_difference.im, even_difference.im - odd_difference.re});
          put(2, even_sum - odd_sum);
          put(3, {even_difference.re - odd_difference.im, even_difference.im + odd_difference.re});
        } else {
          odd_butterfly<Most>(a, gap, radix, turns, put);
        }
      }
    }
  }

  // Outputs k and radix - k share their products, as do inputs j and radix - j.
  template <int Most, class Put>
  static INLINE void odd_butterfly(const Complex* a, Index gap, Index radix,
                                   const std::complex<float>* turns, const Put& put) {
    Complex sums[Most / 2 + 1], differences[Most / 2 + 1], total = a[0];
    _Pragma("GCC unroll 2") for (Index j = 1; j <= radix / 2; ++j) {
      sums[j] = a[j * gap] + a[(radix - j) * gap];
      differences[j] = a[j * gap] - a[(radix - j) * gap];
      total = total + sums[j];
    }
    put(0, total);
    _Pragma("GCC unroll 2") for (Index k = 1; k <= radix / 2; ++k) {
      Complex even = a[0], odd{};
      Index turn = 0;
      _Pragma("GCC unroll 2") for (Index j = 1; j <= radix / 2; ++j) {
        turn += turn + k < radix ? k : k - radix;
        even = even + sums[j] * splat(turns[turn].real());
        odd = odd + differences[j] * splat(turns[turn].imag());
      }
      put(k, {even.re - odd.im, even.im + odd.re});
      put(radix - k, {even.re + odd.im, even.im - odd.re});
    }
  }

  Index size_;
  std::vector<Index> radices_;
  std::vector<std::complex<float>> roots_;
};

// A length with a large prime factor becomes a convolution of a smooth length (Bluestein).
class Dft {
 public:
  explicit Dft(Index size) : size_(size), fft_(fft_size(size)) {
    const Index long_size = fft_.size();
    if (long_size == size) return;
    Scratch<Complex> space(2 * long_size);
    Complex *kernel = space.data(), *spare = kernel + long_size;
    std::fill_n(kernel, long_size, Complex{});
    for (Index k = 0; k < size; ++k) {
      const auto [cosine, sine] = unit_root(k * k % (2 * size), 2 * size);
      chirp_.emplace_back(cosine, -sine);
      kernel[k] = kernel[(long_size - k) % long_size] = {splat(cosine), splat(sine)};
    }
    fft_.run(kernel, spare);
    for (Index k = 0; k < long_size; ++k)
      response_.emplace_back(kernel[k].re[0] / long_size, kernel[k].im[0] / long_size);
  }

  // The length of each of the two arrays that `run` needs.
  Index space() const { return fft_.size(); }

  // Unscaled, on one row in each lane. `data` may change places with `spare`.
  void run(Complex*& data, Complex*& spare) const {
    chirp_.empty() ? fft_.run(data, spare) : convolve_with_chirp(data, spare);
  }

  // `to` may be `from`.
  void forward(Planes from, Planes to, Index rows) const {
    Scratch<Complex> space(2 * fft_.size());
    const Vec gain = splat(1 / std::sqrt(float(size_)));
    for (Index row = 0; row < rows; row += kLanes) {
      Complex *data = space.data(), *spare = data + fft_.size();
      const auto part = [&](Index imaginary) {
        return Rows{reinterpret_cast<float*>(data) + imaginary * kLanes, 2 * kLanes};
      };
      const Index count = std::min(kLanes, rows - row);
      transpose(from.re.from(row), part(0), count, size_, true);
      transpose(from.im.from(row), part(1), count, size_, true);
      run(data, spare);
      for (Index k = 0; k < size_; ++k) data[k] = data[k] * gain;
      transpose(part(0), to.re.from(row), size_, count);
      transpose(part(1), to.im.from(row), size_, count);
    }
  }

  // Exchanging the real and imaginary parts on both sides inverts a DFT.
  void inverse(Planes from, Planes to, Index rows) const {
    forward({from.im, from.re}, {to.im, to.re}, rows);
  }

 private:
  static Index fft_size(Index size) {
    const auto factors = MixedRadixFft::radices(size);
    if (factors.empty() || factors.back() <= MixedRadixFft::kLargestRadix) return size;
    return std::bit_ceil(size_t(2 * size - 1));
  }

  void convolve_with_chirp(Complex*& data, Complex*& spare) const {
    for (Index k = 0; k < fft_.size(); ++k) data[k] = k < size_ ? data[k] * chirp_[k] : Complex{};
    fft_.run(data, spare);
    for (Index k = 0; k < fft_.size(); ++k) data[k] = conj(data[k] * response_[k]);
    fft_.run(data, spare);
    for (Index k = 0; k < size_; ++k) data[k] = conj(data[k]) * chirp_[k];
  }

  Index size_;
  MixedRadixFft fft_;
  std::vector<std::complex<float>> chirp_, response_;
};

}  // namespace CHANNELKAN_NAMESPACE
