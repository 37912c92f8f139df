# A project of its own, which uses the installed library.
cmake_minimum_required(VERSION 3.22)
project(moestream_examples LANGUAGES C)

find_package(moestream 0.1 REQUIRED)
add_executable(complete complete.c)
target_link_libraries(complete PRIVATE moestream::moestream)
