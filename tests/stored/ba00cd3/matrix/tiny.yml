source: .
python: "3.11"
test: python -c "import tiny"
release: {index-url: "https://example.invalid/wheels"}
flavors:
  linux-cpu:
  linux-cuda:
    cuda: "13.0"
    archs: "8.0;9.0+PTX"
    before-build:
      - nvcc $PIPELINE_GENCODE -fatbin kernel.cu -o k.fatbin
      - cc -shared -s -nostdlib lib.c -o tiny/libk.so
