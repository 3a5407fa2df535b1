"""The encoding of input files: UTF-8, with or without a byte order mark."""

import codecs


def strip_bom(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8)
