"""Packs the runtime: a worker that needs nothing of the image around it.

It runs while the pool's image is built. An init container copies the result into a pod, which
mounts it at the same path. It has few files, since each costs time whenever a pod starts.
"""

import compileall
import importlib.util
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from condorpool.job.runtime import RUNTIME, RUNTIME_SIZE

ROOT = Path(RUNTIME)
PACKAGES = ("condorpool", "cryptography", "msgspec", "psutil", "regex", "urllib3", "uvloop")
MODULES = ("_cffi_backend", "typing_extensions")
ZIPPED = ("rich",)
"""For the tools on an access point. They go with the standard library."""
UNUSED = shutil.ignore_patterns(
    *("__pycache__", "*.pyi", "*.pyx", "*.pxd", "*.pxi", "*.c", "*.h", "test", "tests"),
    *("site-packages", "dist-packages", "lib-dynload", "config-*", "sitecustomize.py"),
    *("ensurepip", "venv", "lib2to3", "distutils", "idlelib", "tkinter", "turtle*", "pydoc*"),
    *("unittest", "_test*", "_xx*", "xx*", "_tkinter*", "_curses*", "readline*", "_dbm*"),
    *("_gdbm*", "nis.*", "_sqlite3*", "ossaudiodev*"),
)
READ_FROM_THE_IMAGE = {"ld.so": b"/etc/ld.so.preload", "libc.so.6": b"/etc/nsswitch.conf"}
"""Files that would load the image's libraries into the worker. No option turns them off."""


def _origin(name: str) -> str:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin, f"{name} is not installed"
    return spec.origin


def pack_standard_library() -> None:
    with tempfile.TemporaryDirectory() as work:
        shutil.copytree(sysconfig.get_path("stdlib"), work, ignore=UNUSED, dirs_exist_ok=True)
        for name in ZIPPED:
            shutil.copytree(Path(_origin(name)).parent, Path(work, name), ignore=UNUSED)
        compileall.compile_dir(work, ddir="python", legacy=True, quiet=1)
        with zipfile.ZipFile(ROOT / "python.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path(work).rglob("*.pyc")):
                archive.write(path, path.relative_to(work))
    shutil.copytree(sysconfig.get_config_var("DESTSHARED"), ROOT / "packages", ignore=UNUSED)


def pack_packages() -> None:
    for name in PACKAGES + MODULES:
        if name in PACKAGES:
            shutil.copytree(Path(_origin(name)).parent, ROOT / "packages" / name, ignore=UNUSED)
        else:
            shutil.copy(_origin(name), ROOT / "packages")
    compileall.compile_dir(ROOT / "packages", legacy=True, quiet=1)
    for source in list((ROOT / "packages").rglob("*.py")):
        source.unlink()


def pack_programs() -> None:
    interpreter = shutil.copy(sys.executable, ROOT / "bin" / "python.real")
    # This file fixes sys.path, and makes Python ignore PYTHONHOME and the like.
    (ROOT / "bin" / "python._pth").write_text(f"{ROOT}/python.zip\n{ROOT}/packages\n")
    shutil.copy("/bin/busybox", ROOT / "bin")
    shutil.copy("/usr/bin/tini-static", ROOT / "bin" / "tini")
    (ROOT / "tools").mkdir()
    for applet in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        (ROOT / "tools" / applet).symlink_to("../bin/busybox")

    binaries = [interpreter, *(ROOT / "packages").rglob("*.so")]
    subprocess.run(["strip", "--strip-unneeded", *binaries], check=True)
    # The copy of an interpreter may not find a libpython that lies beside the original.
    linked = subprocess.check_output(["ldd", sys.executable, *binaries[1:]], text=True)
    (ROOT / "lib").mkdir()
    for library in set(re.findall(r"=> (/\S+)", linked)):
        shutil.copy(library, ROOT / "lib")
    shutil.copy(re.findall(r"^\s(/\S+) \(", linked, re.MULTILINE)[0], ROOT / "lib" / "ld.so")
    for name, path in READ_FROM_THE_IMAGE.items():
        code = (ROOT / "lib" / name).read_bytes()
        assert path in code, f"{name} is not glibc's"
        (ROOT / "lib" / name).write_bytes(code.replace(path, b"/dev/null/".ljust(len(path), b"x")))


if __name__ == "__main__":
    shutil.copytree(Path(__file__).parent / "bin", ROOT / "bin")
    shutil.copy(ssl.get_default_verify_paths().cafile, ROOT / "ca.crt")
    pack_standard_library()
    pack_packages()
    pack_programs()
    size = sum(path.lstat().st_blocks * 512 for path in ROOT.rglob("*"))
    assert size <= RUNTIME_SIZE, f"the runtime has grown to {size} bytes"
    used = "import condorpool.startd.server, condorpool.cli.main, condorpool.cli.commands.chirp"
    used += ", condorpool.access.server, condorpool.cli.commands.submit_dag, rich.progress"
    used += ", condorpool.startd.direct.attempt"
    subprocess.run([ROOT / "bin" / "python", "-c", used], check=True)
