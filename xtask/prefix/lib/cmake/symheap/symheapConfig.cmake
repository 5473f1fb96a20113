# find_package(symheap) gives the target symheap::symheap, for C, C++ and CUDA.
if(NOT TARGET symheap::symheap)
  get_filename_component(_symheap_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(symheap::symheap SHARED IMPORTED)
  set_target_properties(symheap::symheap PROPERTIES
    IMPORTED_LOCATION "${_symheap_prefix}/lib/libsymheap.so.1"
    IMPORTED_SONAME libsymheap.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_symheap_prefix}/include")
  unset(_symheap_prefix)
endif()
