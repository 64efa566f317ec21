"""Runs tests with vectors of a given width: ``python tests/widths.py BITS [pytest's arguments]``.

The vector code is generic, so a processor can run the layout of a wider one.
"""

import os
import sys
import tempfile
from unittest import mock

import pytest

FEATURES = {128: "", 256: "+avx", 512: "+avx512f"}

if __name__ == "__main__":
    bits = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as cache:  # its names do not say the width
        os.environ["NUMBA_CACHE_DIR"] = cache
        if bits == 128:
            os.environ["NUMBA_CPU_NAME"] = "generic"
        from numba import config
        from numba.core.registry import cpu_target

        cpu_target.target_context.codegen()  # Numba itself must see the real processor
        with mock.patch.object(config, "CPU_FEATURES", FEATURES[bits]):
            from mcscore._runtime.vector_type import REGISTER_BYTES
        assert bits == 8 * REGISTER_BYTES
        sys.exit(pytest.main(sys.argv[2:]))
