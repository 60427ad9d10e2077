# For Windows on x86-64, with the clang of `pip install ziglang`, which needs no Visual Studio.
if(NOT CMAKE_HOST_WIN32)
  set(CMAKE_SYSTEM_NAME Windows)
endif()
find_program(EIGHTFOLD_ZIG python-zig REQUIRED)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES EIGHTFOLD_ZIG)

# Without a target, it would use every instruction of the CPU that it builds on. Without -O2,
# CMake's probes would make it compile its C++ library a second time, which takes minutes.
set(CMAKE_C_COMPILER ${EIGHTFOLD_ZIG} cc -target x86_64-windows-gnu -O2 -g0)
set(CMAKE_CXX_COMPILER ${EIGHTFOLD_ZIG} c++ -target x86_64-windows-gnu -O2 -g0)
set(CMAKE_AR ${EIGHTFOLD_ZIG} CACHE FILEPATH "")
set(CMAKE_RC_COMPILER ${EIGHTFOLD_ZIG}) # CMake asks for one, though nothing here has resources
set(CMAKE_CXX_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
