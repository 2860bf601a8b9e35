"""Builds a fake NVIDIA driver with gcc."""

import subprocess

# FAKE_STATUS and FAKE_DEVICE_COUNT select the results.
LIBCUDA_SOURCE = """
#include <stdlib.h>
int get_compiler_version(void);
static int get_setting(const char *name, int fallback) { return getenv(name) ? atoi(getenv(name)) : fallback; }
int cuInit(unsigned flags) { return get_compiler_version() == 580 ? get_setting("FAKE_STATUS", 0) : 221; }
int cuDeviceGetCount(int *count) { *count = get_setting("FAKE_DEVICE_COUNT", 1); return 0; }
int cuGetErrorName(int status, const char **name) { *name = status == 100 ? "CUDA_ERROR_NO_DEVICE" : 0; return 0; }
"""
COMPILER_SOURCE = "int get_compiler_version(void) { return 580; }"


def build_driver(directory):
    """Create libcuda and a library that it needs in `directory`, with soname links but no `libcuda.so`."""
    directory.mkdir(parents=True, exist_ok=True)
    compiler = _build_library(directory, "libnvidia-ptxjitcompiler", COMPILER_SOURCE)
    _build_library(directory, "libcuda", LIBCUDA_SOURCE, compiler)
    return directory


def _build_library(directory, name, source, *dependencies):
    path, soname = directory / f"{name}.so.580.1", f"{name}.so.1"
    argv = [
        "gcc",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{soname}",
        "-o",
        path,
        "-xc",
        "-",
        "-xnone",
        *dependencies,
    ]
    subprocess.run(argv, input=source, text=True, check=True)
    (directory / soname).symlink_to(path.name)
    return path
