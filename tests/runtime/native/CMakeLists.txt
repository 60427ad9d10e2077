# Builds the replay tester without Python, for sanitizers and for other CPUs.
cmake_minimum_required(VERSION 3.18...3.30)
project(eightfold_replay LANGUAGES CXX)

add_subdirectory(../../../runtime/native core)
add_executable(replay replay.cpp)
target_link_libraries(replay PRIVATE eightfold_core)
