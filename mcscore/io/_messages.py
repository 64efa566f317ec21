"""Errors and notes that name an argument, which each caller spells in its own way."""

from typing import NamedTuple


class Argument(NamedTuple):
    """One of the reader's arguments, and any value to suggest."""

    name: str
    value: str | bool | None = None

    def __str__(self) -> str:
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        return f"{self.name}={'' if value is None else value}"


class Message(str):
    """Text with arguments spelled as in Python, which keeps its parts for other spellings."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def refusal(*parts: str | Argument) -> ValueError:
    """Give an error whose text is a `Message`."""
    return ValueError(Message(*parts))


SEP, DECIMAL, ENCODING, SKIP = map(Argument, ["sep", "decimal", "encoding", "skip"])
HEADER, NO_HEADER = Argument("header", True), Argument("header", False)
DECIMAL_COMMA = Argument("decimal", ",")
CHECK_LAYOUT = Message("check ", SEP, ", ", DECIMAL, " and ", SKIP)
