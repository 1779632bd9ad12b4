"""The types of tensors, as a plugin sees them while a model is built."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Size:
    """A size that depends on the model's dynamic dimensions. It combines with others and with integers by + - * //."""

    text: str

    @staticmethod
    def parse(text: str) -> "Size | int":
        return int(text) if text.isdigit() else Size(text)

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Size | int") -> "Size":
        return Size(f"({self})+({other})")

    def __sub__(self, other: "Size | int") -> "Size":
        return Size(f"({self})-({other})")

    def __rsub__(self, other: int) -> "Size":
        return Size(str(other)) - self

    def __mul__(self, other: "Size | int") -> "Size":
        return Size(f"({self})*({other})")

    def __floordiv__(self, other: "Size | int") -> "Size":
        return Size(f"floordiv({self},{other})")

    def __rfloordiv__(self, other: int) -> "Size":
        return Size(str(other)) // self

    __radd__ = __add__
    __rmul__ = __mul__


class Type(NamedTuple):
    """`dtype` is "f32", "f16", "i64", "bool" and so on. In an output, a size that depends on the data is None."""

    dtype: str
    shape: tuple[Size | int | None, ...]
