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

struct ScratchStack {
  static constexpr Index kMostKept = 1 << 24;  // 64 MB: one huge call must not pin its memory
  std::vector<Buffer> buffers;
  size_t depth = 0;

  [[gnu::noinline]] static ScratchStack& of_this_thread() {
    thread_local ScratchStack stack;
    return stack;
  }

  [[gnu::noinline]] float* push(Index size) {
#ifdef __SANITIZE_ADDRESS__
    buffers.resize(depth);  // a reused, larger buffer would hide an overrun
#endif
    if (depth == buffers.size()) buffers.emplace_back();
    if (buffers[depth].size() < size) buffers[depth] = Buffer(size);
    return buffers[depth++].data();
  }

  void pop() {
    if (buffers[--depth].size() > kMostKept) buffers[depth] = Buffer();
  }
};

// Uninitialised space for one scope. A thread's nth live Scratch reuses its nth buffer, so a
// call of an ordinary size allocates nothing once one as large has run.
template <class T = float>
class Scratch {
 public:
  explicit Scratch(Index count)
      : stack_(ScratchStack::of_this_thread()),
        data_(reinterpret_cast<T*>(stack_.push(count * sizeof(T) / sizeof(float)))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { stack_.pop(); }

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }
  View<T> rows(Index stride) const { return {data_, stride}; }

 private:
  ScratchStack& stack_;
  T* data_;
};

}  // namespace CHANNELKAN_NAMESPACE
