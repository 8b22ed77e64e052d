// Aligned storage: owned buffers, and scratch space that each thread keeps between calls.
#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>
#include <vector>

#include "vector.h"

namespace CHANNELKAN_NAMESPACE {

// For arrays of 32 MB and more, which malloc maps afresh each time and which overrun the TLB.
// Smaller ones are faster without. This is only advice: nothing depends on whether it is taken.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, last = (start + bytes) & -kHugePage;
  if (bytes >= 16 * kHugePage) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

// Starts floats on their way to the cache, as many as it can hold beside the work in hand.
INLINE void prefetch(const float* from, Index count) {
  for (Index i = 0; i < std::min<Index>(count, 2048); i += 16) __builtin_prefetch(from + i, 0, 2);
}

// Uninitialised floats that start on a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size)
      : data_(static_cast<float*>(::operator new(size * sizeof(float), kAlignment))), size_(size) {
    prefer_huge_pages(data(), size * sizeof(float));
  }

  static Buffer zeros(Index size) {
    Buffer buffer(size);
    std::fill_n(buffer.data(), size, 0.f);
    return buffer;
  }

  static Buffer copy_of(const float* values, Index size) {
    Buffer buffer(size);
    std::copy_n(values, size, buffer.data());
    return buffer;
  }

  float* data() const { return data_.get(); }
  Index size() const { return size_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Free> data_;
  Index size_ = 0;
};

// Small pieces lie end to end in one arena. Scattered over the heap, they would evict each other
// from L1 in some processes and not in others. The nth live piece that doesn't fit there reuses the
// nth of `buffers`.
struct ScratchStack {
#ifdef __SANITIZE_ADDRESS__
  static constexpr Index kArena = 0;  // each piece must be seen at its own size
#else
  static constexpr Index kArena = 1 << 18;
#endif
  static constexpr Index kMostKept = 1 << 24;  // 64 MB: one huge call must not pin its memory
  Buffer arena{kArena};
  Index used = 0;
  std::vector<Buffer> buffers;
  size_t depth = 0;

  [[gnu::noinline]] static ScratchStack& of_this_thread() {
    thread_local ScratchStack stack;
    return stack;
  }

  [[gnu::noinline]] float* push(Index size) {
    const Index lines = (size / 16 + 1) * 16;
    if (size < kArena / 16 && used + lines <= kArena)
      return arena.data() + std::exchange(used, used + lines);
    if (!kArena) buffers.resize(depth);
    if (depth == buffers.size()) buffers.emplace_back();
    if (buffers[depth].size() < size) buffers[depth] = Buffer(size);
    return buffers[depth++].data();
  }

  // `before` is what `used` was before the push.
  void pop(Index before) {
    if (std::exchange(used, before) != before) return;
    if (buffers[--depth].size() > kMostKept) buffers[depth] = Buffer();
  }
};

// Uninitialised space for one scope. A call of an ordinary size allocates nothing once one as large
// has run on that thread.
template <class T = float>
class Scratch {
 public:
  explicit Scratch(Index count)
      : stack_(ScratchStack::of_this_thread()),
        before_(stack_.used),
        data_(reinterpret_cast<T*>(stack_.push(count * sizeof(T) / sizeof(float)))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { stack_.pop(before_); }

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }
  View<T> rows(Index stride) const { return {data_, stride}; }

 private:
  ScratchStack& stack_;
  Index before_;
  T* data_;
};

}  // namespace CHANNELKAN_NAMESPACE
