cmake_minimum_required(VERSION 3.24)
project(rmsnorm LANGUAGES CUDA)

add_library(rmsnorm SHARED src/rmsnorm.cu)
install(TARGETS rmsnorm LIBRARY DESTINATION rmsnorm_core)
