"""Check that a wheel holds every file of the package, its data too: python scripts/check_wheel.py WHEEL"""

import sys
import zipfile
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"


def main(wheel):
    files = (path for path in (SOURCE / "lionet").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    wanted = {path.relative_to(SOURCE).as_posix() for path in files}
    with zipfile.ZipFile(wheel) as archive:
        missing = wanted - set(archive.namelist())
    if missing:
        sys.exit(f"{wheel} lacks {', '.join(sorted(missing))}")
    print(f"the wheel holds all {len(wanted)} files of the package")


if __name__ == "__main__":
    main(*sys.argv[1:])
