cmake_minimum_required(VERSION 3.18...3.30)
project(eightfold LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

if(MINGW)
  add_compile_definitions(MS_WIN64=) # Python 3.11's headers define it for Visual C++ alone
  if(NOT EIGHTFOLD_ZIG) # which has no DLLs
    add_link_options(-static) # Python does not look on the PATH for a compiler's DLLs
  endif()
endif()

add_subdirectory(runtime/native)
nanobind_add_module(_native runtime/native/module.cpp)
target_link_libraries(_native PRIVATE eightfold)
install(TARGETS _native LIBRARY DESTINATION eightfold/runtime)
add_subdirectory(calib/native)
