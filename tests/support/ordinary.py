"""JSON as other programs and systems write it."""

import json

BOM = b"\xef\xbb\xbf"
RARE = "\U0002d800\U0001dc00"  # json-c 0.16 misreads their escapes


def _retyped(value):
    """Keys in the opposite order, and 2.0 for 2."""
    if isinstance(value, dict):
        return {key: _retyped(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return [_retyped(item) for item in value]
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def resaved(value):
    return BOM + json.dumps(_retyped(value), indent="\t").replace("\n", "\r\n").encode()
