"""The compiler of learners: from the Python source of their steps to Numba and to Stan.

    source -> frontend -> typed IR -> passes -> backends (SIMD Numba, scalar Numba, Stan)

`ir` defines the intermediate representation, `operations` the meaning of each operation in every
back end, and `verify` the rules that every pass must keep. `plain` runs the same source in the
Python interpreter, which defines what the compiled code must compute.
"""
