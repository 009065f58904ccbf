"""``python -m fastproto``."""

from fastproto.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
