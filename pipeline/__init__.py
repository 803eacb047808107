"""Verified, dated CUDA, CPU and macOS wheel releases from one short recipe."""
