"""Real, small wheels."""

import zipfile


def make_wheel(directory, name, version, *, files=None, requires=(), tag="py3-none-any"):
    """By default it holds one module, named like it, with `VERSION`."""
    module = name.replace("-", "_")
    record = f"{module}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    contents = {
        **({f"{module}.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{record}/METADATA": "".join(metadata + [f"Requires-Dist: {line}\n" for line in requires]),
        f"{record}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    contents[f"{record}/RECORD"] = "".join(f"{path},,\n" for path in (*contents, f"{record}/RECORD"))
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in contents.items():
            archive.writestr(member, text)
    return path
