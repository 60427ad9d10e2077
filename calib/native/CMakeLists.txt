nanobind_add_module(_tails NOMINSIZE tails.cpp)
install(TARGETS _tails LIBRARY DESTINATION eightfold/calib)
