"""Compare the library's results with Python's. Run it as `python -m saxpy.selftest [--gpu]`."""

import argparse
import sys

import saxpy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="use the GPU, and fail without one")
    gpu = parser.parse_args().gpu
    for n in (1, 255, 257, 100_000):
        # With small whole numbers, a single-precision sum is exact in any order.
        x, y = [i % 7 for i in range(n)], [i % 5 - 1 for i in range(n)]
        pairs = list(zip(x, y, strict=True))
        if saxpy.saxpy(3, x, y, gpu=gpu) != [3 * a + b for a, b in pairs]:
            sys.exit(f"saxpy is wrong for {n} values")
        if saxpy.dot(x, y, gpu=gpu) != sum(a * b for a, b in pairs):
            sys.exit(f"dot is wrong for {n} values")
    print(f"saxpy {saxpy.__version__} is right on the {'GPU' if gpu else 'CPU'}")


if __name__ == "__main__":
    main()
