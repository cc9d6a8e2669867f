cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES C)

find_package(onepass 0.1 REQUIRED)
add_executable(example main.c)
target_link_libraries(example PRIVATE onepass::onepass)
