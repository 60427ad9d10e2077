# Builds the testers without Python, for sanitizers and for other CPUs. SDK names the sources.
cmake_minimum_required(VERSION 3.18...3.30)
project(eightfold_testers LANGUAGES CXX)

set(SDK ${CMAKE_CURRENT_SOURCE_DIR}/../../../runtime/native CACHE PATH "The library's sources")
set(CMAKE_CXX_STANDARD 17)
if(LIBRARY) # one that is built already
  add_library(eightfold UNKNOWN IMPORTED)
  set_target_properties(eightfold PROPERTIES IMPORTED_LOCATION ${LIBRARY}
                                             INTERFACE_LINK_LIBRARIES -pthread)
else()
  add_subdirectory(${SDK} core)
endif()
foreach(tester replay api)
  add_executable(${tester} ${tester}.cpp)
  target_include_directories(${tester} PRIVATE ${SDK} ${SDK}/include)
  target_link_libraries(${tester} PRIVATE eightfold)
endforeach()
