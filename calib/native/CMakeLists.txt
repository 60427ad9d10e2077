nanobind_add_module(_measure NOMINSIZE module.cpp passes.cpp patches.cpp tails.cpp)
target_compile_options(_measure PRIVATE -fno-trapping-math) # or gcc would not vectorise a choice
install(TARGETS _measure LIBRARY DESTINATION eightfold/calib)
