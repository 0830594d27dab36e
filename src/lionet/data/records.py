"""Files of `(key, value)` records, and the encodings of their values, all as Apache SINGA has them."""

from lionet._data.record_values import decode_csv, decode_jpeg, encode_csv, encode_jpeg
from lionet._records.binfile import BinFileReader, BinFileWriter
from lionet._records.database import LMDBReader, LMDBWriter
from lionet._records.textfile import TextReader, TextWriter

__all__ = [
    "BinFileReader",
    "BinFileWriter",
    "LMDBReader",
    "LMDBWriter",
    "TextReader",
    "TextWriter",
    "decode_csv",
    "decode_jpeg",
    "encode_csv",
    "encode_jpeg",
]
