# Builds the native core with libFuzzer and sanitizers, which needs clang. See ./run.
cmake_minimum_required(VERSION 3.18...3.30)
project(eightfold_fuzz LANGUAGES CXX)

add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_subdirectory(../../runtime/native core)
file(GLOB kernels ../../runtime/native/isa/*.cpp)
set_source_files_properties(${kernels} TARGET_DIRECTORY eightfold_core PROPERTIES COMPILE_FLAGS
                            "-DEIGHTFOLD_FOR_FUZZING -fno-sanitize-coverage=trace-cmp")
add_executable(programs programs.cpp)
target_include_directories(programs PRIVATE ../../tests/runtime/native)
target_link_libraries(programs PRIVATE eightfold_core)
target_link_options(programs PRIVATE -fsanitize=fuzzer,address,undefined)
