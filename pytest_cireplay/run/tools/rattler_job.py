"""Installs one package from conda-forge with py-rattler. `conda.py` runs it as a process."""

import asyncio
import json
import os
import sys
from pathlib import Path

import rattler


async def _install_package(job: dict[str, str]) -> None:
    cache = Path(job["cache"])
    if "platform" in job:
        platform = rattler.Subdir(job["platform"])
        # The versions of manylinux2014, so that the package runs in nearly any image.
        system = {"__glibc": "2.17", "__linux": "3.10", "__unix": "0"}
        virtual_packages = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in system.items()
        ]
    else:
        platform = rattler.Subdir.current()
        virtual_packages = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    records = await rattler.solve(
        [os.environ.get("CIREPLAY_CONDA_CHANNEL") or "conda-forge"],
        [job["spec"]],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        platforms=[platform, rattler.Subdir("noarch")],
        virtual_packages=virtual_packages,
    )
    await rattler.install(
        records,
        job["prefix"],
        cache_dir=cache / "packages",
        platform=platform,
        show_progress=False,
        alternative_target_prefix=job.get("seen_at"),
    )


if __name__ == "__main__":
    try:
        asyncio.run(_install_package(json.loads(sys.argv[1])))
    except Exception as error:  # py-rattler's errors have no common base.
        sys.exit(str(error))
    print("installed", flush=True)
