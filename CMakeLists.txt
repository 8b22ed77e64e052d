cmake_minimum_required(VERSION 3.22)
project(channelkan_fast LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  message(FATAL_ERROR
    "channelkan-fast needs a C++20 compiler (GCC 11+, or Clang 14+ with libomp). Install one with "
    "`apt install g++` or `dnf install gcc-c++`, then run pip again.")
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(ISAS baseline CACHE STRING "The instruction sets to build, one module each")
option(SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

set(FLAGS_baseline -DCHANNELKAN_LANES=4)
set(FLAGS_avx2 -DCHANNELKAN_LANES=8 -mavx2 -mfma)
set(FLAGS_avx512 -DCHANNELKAN_LANES=16 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512bf16)
# For tests: AVX-512's width and bf16 products in portable code, so that any CPU can check them.
set(FLAGS_emulated -DCHANNELKAN_LANES=16 -DCHANNELKAN_EMULATED -O1 -Wno-psabi)

# One module for each instruction set, so that the linker can't mix their inline functions.
foreach(isa IN LISTS ISAS)
  Python_add_library(_${isa} MODULE WITH_SOABI kernels/cpu/bindings.cpp)
  target_link_libraries(_${isa} PRIVATE pybind11::headers OpenMP::OpenMP_CXX)
  target_compile_definitions(_${isa} PRIVATE CHANNELKAN_MODULE=_${isa} NDEBUG)
  target_compile_options(_${isa} PRIVATE -O2 -ffp-contract=fast -Wall -Wextra ${FLAGS_${isa}})
  if(SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(_${isa} PRIVATE -O1 -g1 ${sanitizers})
    target_link_options(_${isa} PRIVATE ${sanitizers})
  endif()
endforeach()
