# libeightfold, which runs .e8 files and needs no Python. include/eightfold.h describes it.
#   cmake -S . -B build && cmake --build build
# Add -DBUILD_SHARED_LIBS=ON for a shared library, or -DCMAKE_TOOLCHAIN_FILE=arm64-linux.cmake to
# cross-compile. In your own project, use add_subdirectory and link to `eightfold`.
cmake_minimum_required(VERSION 3.18...3.30)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(libeightfold LANGUAGES C CXX)
  add_executable(classify example/classify.c example/picture.c)
  target_link_libraries(classify PRIVATE eightfold $<$<PLATFORM_ID:Linux,Android>:m>)
else()
  enable_language(CXX)
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release) # for this folder alone
endif()

# clang-cl would ignore the flags below, and then round differently.
if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "eightfold's kernels use vector extensions: build with g++ or clang++.")
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "On Windows g++ does not align the stack for AVX: build with clang++.")
endif()
option(EIGHTFOLD_AVXVNNI_AS_EVEX "Test the AVX-VNNI kernels on a CPU with AVX-512 VNNI" OFF)

# All but the kernels is one unit at -O2. Apart and at -O3, it would be twice the size.
file(GLOB shared_sources CONFIGURE_DEPENDS core/*.cpp ops/*.cpp)
add_library(eightfold_core OBJECT api.cpp ${shared_sources} isa/registry.cpp)
set_target_properties(eightfold_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
if(WIN32) # windows.h makes macros of ordinary words, such as `near` and `min`
  set_source_files_properties(core/system.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
target_compile_options(eightfold_core PRIVATE "$<$<CONFIG:Release>:-O2;-ftree-vectorize>")
set_source_files_properties(api.cpp PROPERTIES COMPILE_DEFINITIONS
                            EIGHTFOLD_SHARED=$<BOOL:${BUILD_SHARED_LIBS}>)

add_library(eightfold $<TARGET_OBJECTS:eightfold_core>)
set_target_properties(eightfold PROPERTIES DEFINE_SYMBOL "" PUBLIC_HEADER include/eightfold.h)
foreach(target eightfold eightfold_core)
  target_include_directories(${target} PUBLIC include)
  # A multiply and an add that the compiler fused would round differently from the reference.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON
                                             CXX_VISIBILITY_PRESET hidden)
  if(EIGHTFOLD_AVXVNNI_AS_EVEX)
    target_compile_definitions(${target} PRIVATE EIGHTFOLD_AVXVNNI_AS_EVEX)
  endif()
endforeach()
find_package(Threads REQUIRED)
target_link_libraries(eightfold PUBLIC Threads::Threads)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  install(TARGETS eightfold)
endif()

# Only its own file is built with an instruction set's flags. isa/registry.cpp lists them again.
function(add_isa name)
  target_sources(eightfold PRIVATE isa/${name}.cpp)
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
add_isa(floats4)
if(EIGHTFOLD_FOR_X86_64)
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_isa(floats8 ${avx2})
  add_isa(floats16 ${avx512})
  add_isa(avx2 ${avx2})
  add_isa(avx512 ${avx512})
  add_isa(avx512vnni ${avx512} -mavx512vnni)
  add_isa(avx512zen ${avx512} -mavx512vnni)
  add_isa(amx ${avx512} -mavx512vnni)
  if(EIGHTFOLD_AVXVNNI_AS_EVEX)
    add_isa(avxvnni ${avx512} -mavx512vnni)
  else()
    add_isa(avxvnni ${avx2})
  endif()
elseif(EIGHTFOLD_FOR_ARM64)
  add_isa(neon)
  add_isa(dotprod -march=armv8.2-a+dotprod)
  add_isa(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
