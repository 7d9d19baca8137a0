"""Builds each ext/*.pyx as a module of ooboost._ext."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# OOBOOST_CHECKED=1 restores Cython's bounds checks, for hunting a bad index.
checked = os.environ.get("OOBOOST_CHECKED") == "1"

# Models must be the same on every CPU, so nothing may fuse or reorder arithmetic.
compile_flags = ["-O3", "-g1", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
# Kernels view one buffer as several types, and no module uses every shared helper.
compile_flags += ["-fno-strict-aliasing", "-Wno-unused-function"]
if sys.platform == "darwin":
    # Apple's compiler has no OpenMP runtime, and Homebrew's lies off the usual paths.
    prefixes = [
        os.environ.get("LIBOMP_PREFIX"),
        "/opt/homebrew/opt/libomp",
        "/usr/local/opt/libomp",
    ]
    prefix = next((each for each in prefixes if each and Path(each).is_dir()), sys.prefix)
    openmp_compile = ["-Xpreprocessor", "-fopenmp", f"-I{prefix}/include"]
    openmp_link = ["-lomp", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
else:
    # Also on Windows, where the kernels' vector types need MinGW and not MSVC.
    openmp_compile = openmp_link = ["-fopenmp"]
build_options = {"parallel": os.cpu_count()} | ({"compiler": "mingw32"} if os.name == "nt" else {})

extensions = [
    Extension(
        f"ooboost._ext.{source.stem}",
        [str(source)],
        include_dirs=["ext", "ooboost/_ext"],
        depends=[
            str(header) for header in (*Path("ext").glob("*.h"), *Path("ooboost/_ext").glob("*.h"))
        ],
        extra_compile_args=compile_flags + openmp_compile,
        extra_link_args=openmp_link,
    )
    for source in sorted(Path("ext").glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/checked" if checked else "build/cython",
        include_path=["ext"],
        nthreads=os.cpu_count() if sys.platform == "linux" else 0,
        compiler_directives={
            "language_level": 3,
            "boundscheck": checked,
            "initializedcheck": False,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": build_options},
)
