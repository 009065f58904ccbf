"""The former home of `skips_unscored`."""

from fastproto.models.binding import skips_unscored

__all__ = ["skips_unscored"]
