"""Writing a file so that a crash leaves the old content or the new, and nothing between."""

import os


def replace_file(path: str | os.PathLike[str], content: bytes, mode: int = 0o600) -> None:
    draft = f"{os.fspath(path)}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    sync_folder(os.path.dirname(draft) or ".")


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
