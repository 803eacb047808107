#!/bin/sh
# The demo's before-build hook: compile the library, and put it in the Python package.
# It runs on a copy of the source, so it may write there.
set -eu
cd "$PIPELINE_SOURCE_DIR"
objects=$PIPELINE_BUILD_DIR

# One command for each file, with -c: that is what the compile cache can keep.
c++ -O2 -fPIC -c src/cpu.cpp -o "$objects/cpu.o"

case $PIPELINE_FLAVOR in
linux-cuda)
    for file in src/*.cu; do
        # shellcheck disable=SC2086  # PIPELINE_GENCODE is several flags
        nvcc -O2 -Xcompiler -fPIC $PIPELINE_GENCODE \
            -c "$file" -o "$objects/$(basename "$file").o"
    done
    # Stripped, since nvcc puts its process id in a symbol's name.
    c++ -shared -s "$objects"/*.o -lcudart_static -ldl -lpthread -lrt -o saxpy/libsaxpy.so
    ;;
linux-cpu)
    c++ -shared -s "$objects/cpu.o" -o saxpy/libsaxpy.so
    ;;
macos)
    c++ -dynamiclib -install_name @rpath/libsaxpy.dylib "$objects/cpu.o" -o saxpy/libsaxpy.dylib
    ;;
esac
