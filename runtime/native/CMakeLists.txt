# The native core, which needs no Python. tests/runtime/native builds it on its own.
# clang-cl would ignore the flags below, and then round differently.
if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "eightfold's kernels use vector extensions: build with g++ or clang++.")
endif()
option(EIGHTFOLD_AVXVNNI_AS_EVEX "Test the AVX-VNNI kernels on a CPU with AVX-512 VNNI" OFF)

file(GLOB shared_sources CONFIGURE_DEPENDS core/*.cpp ops/*.cpp)
add_library(eightfold_core STATIC ${shared_sources} isa/registry.cpp)
target_compile_features(eightfold_core PUBLIC cxx_std_17)
target_include_directories(eightfold_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# A multiply and an add that the compiler fused would round differently from the reference.
target_compile_options(eightfold_core PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra)
set_target_properties(eightfold_core PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)
target_link_libraries(eightfold_core PUBLIC Threads::Threads)

# Only its own file is built with an instruction set's flags. isa/registry.cpp lists them again.
function(add_isa name)
  target_sources(eightfold_core PRIVATE isa/${name}.cpp)
  # gcc 12 warns about the deliberately undefined values inside its own intrinsics.
  set(quiet -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set_source_files_properties(isa/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN};${quiet}")
endfunction()

# The compiler is asked, as isa/registry.cpp does. CMAKE_SYSTEM_PROCESSOR would be wrong for a 32-bit
# system on a 64-bit kernel, and for a Mac that builds for the other architecture.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" EIGHTFOLD_FOR_X86_64)
check_cxx_symbol_exists(__aarch64__ "" EIGHTFOLD_FOR_ARM64)

add_isa(portable)
if(EIGHTFOLD_FOR_X86_64)
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_isa(avx2 ${avx2})
  add_isa(avx512 ${avx512})
  add_isa(avx512vnni ${avx512} -mavx512vnni)
  add_isa(avx512zen ${avx512} -mavx512vnni)
  if(EIGHTFOLD_AVXVNNI_AS_EVEX)
    add_isa(avxvnni ${avx512} -mavx512vnni)
    target_compile_definitions(eightfold_core PRIVATE EIGHTFOLD_AVXVNNI_AS_EVEX)
  else()
    add_isa(avxvnni ${avx2})
  endif()
elseif(EIGHTFOLD_FOR_ARM64)
  add_isa(neon)
  add_isa(dotprod -march=armv8.2-a+dotprod)
  add_isa(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
