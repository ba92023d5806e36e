"""Installs one package from conda-forge, with its dependencies, into a folder: conda_create.py FOLDER PACKAGE."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(folder: str, package: str) -> None:
    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=folder, show_progress=False)


asyncio.run(create(*sys.argv[1:]))
