# Report the final values of the recipe's options to verdict.py, and stop if it refuses them.
# cmake_watch.py puts this file and its inputs into one folder. Each project() call includes it.

get_property(_pipeline_folder GLOBAL PROPERTY PIPELINE_OPTIONS_FOLDER)
if(_pipeline_folder OR CMAKE_VERSION VERSION_LESS 3.19)
  return()
endif()
set_property(GLOBAL PROPERTY PIPELINE_OPTIONS_FOLDER "${CMAKE_CURRENT_LIST_DIR}")
cmake_policy(PUSH)
cmake_policy(VERSION 3.19)

# The functions' variables have a prefix, so that they hide none of the project's.
function(_pipeline_note_read _pipeline_name _pipeline_access)
  get_property(_pipeline_is_done GLOBAL PROPERTY PIPELINE_OPTIONS_DONE)
  if(NOT _pipeline_is_done AND _pipeline_access STREQUAL "READ_ACCESS")
    set_property(DIRECTORY PROPERTY "PIPELINE_READS_${_pipeline_name}" yes)
  endif()
endfunction()

# Write a list that can show a feature to be off while its option is on.
function(_pipeline_note_signs _pipeline_kind _pipeline_list)
  string(HEX "${_pipeline_list}" _pipeline_hex_list)
  file(APPEND "${_pipeline_report}.signs" "${_pipeline_kind},${_pipeline_hex_list}\n")
endfunction()

function(_pipeline_describe_packages)
  get_property(_pipeline_found GLOBAL PROPERTY PACKAGES_FOUND)
  _pipeline_note_signs(present "${_pipeline_found}")
  get_property(_pipeline_missing GLOBAL PROPERTY PACKAGES_NOT_FOUND)
  foreach(_pipeline_package IN LISTS _pipeline_missing)
    get_property(_pipeline_is_quiet GLOBAL PROPERTY "_CMAKE_${_pipeline_package}_QUIET")
    if(_pipeline_is_quiet)
      _pipeline_note_signs(missing_quietly "${_pipeline_package}")
    else()
      _pipeline_note_signs(missing "${_pipeline_package}")
    endif()
  endforeach()
endfunction()

function(_pipeline_describe_targets _pipeline_directory)
  get_directory_property(_pipeline_macros DIRECTORY "${_pipeline_directory}" COMPILE_DEFINITIONS)
  _pipeline_note_signs(macros "${_pipeline_macros}")
  get_directory_property(_pipeline_targets DIRECTORY "${_pipeline_directory}" BUILDSYSTEM_TARGETS)
  _pipeline_note_signs(present "${_pipeline_targets}")
  foreach(_pipeline_target IN LISTS _pipeline_targets)
    get_property(_pipeline_macros TARGET "${_pipeline_target}" PROPERTY COMPILE_DEFINITIONS)
    _pipeline_note_signs(macros "${_pipeline_macros}")
  endforeach()
endfunction()

# Write a line for each option in this directory and those below it. Text is written as hex.
function(_pipeline_describe _pipeline_directory)
  get_directory_property(_pipeline_project
    DIRECTORY "${_pipeline_directory}" DEFINITION PROJECT_SOURCE_DIR)
  string(HEX "${_pipeline_directory}" _pipeline_hex_directory)
  string(HEX "${_pipeline_project}" _pipeline_hex_project)
  foreach(_pipeline_name IN LISTS _pipeline_names)
    get_directory_property(_pipeline_value
      DIRECTORY "${_pipeline_directory}" DEFINITION "${_pipeline_name}")
    get_directory_property(_pipeline_reads
      DIRECTORY "${_pipeline_directory}" "PIPELINE_READS_${_pipeline_name}")
    string(HEX "${_pipeline_value}" _pipeline_hex_value)
    file(APPEND "${_pipeline_report}"
      "${_pipeline_name},${_pipeline_reads},${_pipeline_hex_value},"
      "${_pipeline_hex_directory},${_pipeline_hex_project}\n")
  endforeach()
  _pipeline_describe_targets("${_pipeline_directory}")
  get_directory_property(_pipeline_children DIRECTORY "${_pipeline_directory}" SUBDIRECTORIES)
  foreach(_pipeline_child IN LISTS _pipeline_children)
    _pipeline_describe("${_pipeline_child}")
  endforeach()
endfunction()

function(_pipeline_check_options)
  set_property(GLOBAL PROPERTY PIPELINE_OPTIONS_DONE yes)
  get_property(_pipeline_folder GLOBAL PROPERTY PIPELINE_OPTIONS_FOLDER)
  file(READ "${_pipeline_folder}/names.txt" _pipeline_names)
  file(READ "${_pipeline_folder}/python.txt" _pipeline_python)
  set(_pipeline_report "${CMAKE_BINARY_DIR}/CMakeFiles/pipeline-options.txt")
  file(WRITE "${_pipeline_report}" "")
  file(WRITE "${_pipeline_report}.signs" "")
  _pipeline_describe_packages()
  _pipeline_describe("${CMAKE_SOURCE_DIR}")
  execute_process(
    COMMAND "${_pipeline_python}" -IS "${_pipeline_folder}/verdict.py" "${_pipeline_report}"
    RESULT_VARIABLE _pipeline_failed
    ERROR_VARIABLE _pipeline_message
    ERROR_STRIP_TRAILING_WHITESPACE)
  if(_pipeline_failed)
    message(FATAL_ERROR " ${_pipeline_message}")
  endif()
endfunction()

function(_pipeline_watch_options)
  file(READ "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/names.txt" _pipeline_names)
  foreach(_pipeline_name IN LISTS _pipeline_names)
    # CMake evaluates the value again when it calls a watcher, and a backslash could fail there.
    if(NOT "${${_pipeline_name}}" MATCHES "[\\$]")
      variable_watch("${_pipeline_name}" _pipeline_note_read)
    endif()
  endforeach()
  # The second DEFER puts the check after the calls that the project itself defers.
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}"
    CALL cmake_language DEFER CALL _pipeline_check_options)
endfunction()

_pipeline_watch_options()
cmake_policy(POP)
