# Builds the native core with libFuzzer and sanitizers, which needs clang. See ./run.
cmake_minimum_required(VERSION 3.18...3.30)
project(eightfold_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_BUILD_TYPE None)
add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_subdirectory(../../runtime/native core)
file(GLOB kernels ../../runtime/native/isa/*.cpp)
set_source_files_properties(${kernels} TARGET_DIRECTORY eightfold PROPERTIES COMPILE_FLAGS
                            "-DEIGHTFOLD_FOR_FUZZING -fno-sanitize-coverage=trace-cmp")
foreach(fuzzer programs files)
  add_executable(${fuzzer} ${fuzzer}.cpp)
  target_include_directories(${fuzzer} PRIVATE ../../runtime/native ../../tests/runtime/native)
  target_link_libraries(${fuzzer} PRIVATE eightfold)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer,address,undefined)
endforeach()
