cmake_minimum_required(VERSION 3.24)
project(heavy LANGUAGES CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB kernels src/*.cu)
python_add_library(_heavy MODULE WITH_SOABI src/binding.cpp ${kernels})
install(TARGETS _heavy DESTINATION heavy)
