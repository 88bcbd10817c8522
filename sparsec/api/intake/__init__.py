"""Take in sparse operands on the host with native, threaded kernels."""
