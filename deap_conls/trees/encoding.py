"""The 16-byte record that stands for a node in the kernels."""

import struct

import numpy as np

# A record's code is a function's place in the library, or one of these.
CONSTANT, FIXED_CONSTANT, WEIGHTED_VARIABLE, PLAIN_VARIABLE = -1, -2, -3, -4

# The flag marks a function that has limits. The local search keeps those in its grammar, and marks fitted factors.
RECORD = np.dtype([("code", "i2"), ("arity", "u1"), ("flag", "u1"), ("column", "i4"), ("number", "f8")])
RECORD_BYTES, ARITY_OFFSET, FLAG_OFFSET = RECORD.itemsize, 2, 3

pack_record = struct.Struct("=hBBid").pack
