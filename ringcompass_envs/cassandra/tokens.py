"""The tokenizer. Line ends are white space, so line numbers are computed only for errors."""

import re

_UNSIGNED_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?{_UNSIGNED_NUMBER}", re.ASCII)
_KEYWORDS = {
    *("discount", "values", "states", "actions", "observations", "start"),
    *("T", "O", "OO", "R"),
}
_SIGNS = ("+", "-")

# The grammar needs no white space beside a sign or a '*', nor between a number and a keyword.
_NUMBER_PREFIX = re.compile(rf"[-+]?{_UNSIGNED_NUMBER}(?=[-+]|(?:T|O|OO|R)$)", re.ASCII)
_INDEX_PREFIX = re.compile(
    r"\*|\d+(?=[-+*]|(?:uniform|identity|reset)$)|[A-Za-z][\w-]*(?=[+*])", re.ASCII
)

MAX_MAGNITUDE = 1e100


class ParseError(ValueError):
    """An error in a file, with its line number."""

    def __init__(self, line_number: int, cause: str) -> None:
        super().__init__(f"line {line_number}: {cause}")


def is_number(token: str) -> bool:
    return _NUMBER.fullmatch(token) is not None


def is_unsigned_integer(token: str) -> bool:
    return token.isascii() and token.isdigit() and len(token) < 100


class TokenStream:
    """The text between white space and colons. Past the end, every token is the empty string.

    Real files use any character in a name, so a token is split at a sign or a ``*`` only where the
    parser expects a number or an index.

    Attributes:
        position: the number of tokens consumed.
    """

    def __init__(self, text: str) -> None:
        self._text = re.sub("#.*", "", text).replace(":", " : ")
        self._tokens = self._text.split()
        self.token_count = len(self._tokens)
        self.position = 0

    def make_error(self, cause: str, position: int | None = None) -> ParseError:
        """Return an error for the line of the last token before ``position``."""
        remaining = min(self.position if position is None else position, self.token_count)
        line_number = 0
        for line in self._text.split("\n"):
            line_number += 1
            remaining -= len(line.split())
            if remaining <= 0:
                break
        return ParseError(line_number, cause)

    def make_syntax_error(self, token: str, expected: str) -> ParseError:
        actual = repr(token[:40]) if token else "the end"
        return self.make_error(f"expected {expected}, and found {actual}")

    def peek_token(self, offset: int = 0) -> str:
        index = self.position + offset
        return self._tokens[index] if index < self.token_count else ""

    def read_token(self) -> str:
        index = self.position
        self.position += 1
        return self._tokens[index] if index < self.token_count else ""

    def accept_token(self, token: str) -> bool:
        """Consume ``token`` if it is next, and return whether it was."""
        is_next = self.peek_token() == token
        self.position += is_next
        return is_next

    def expect_token(self, expected: str) -> None:
        if (token := self.read_token()) != expected:
            raise self.make_syntax_error(token, repr(expected))

    def split_index(self) -> str | None:
        """Consume an index that is joined to what follows it, as the ``*`` of ``*-1``."""
        return self._split_prefix(_INDEX_PREFIX)

    def _split_prefix(self, pattern: re.Pattern[str]) -> str | None:
        token = self.peek_token()
        if (match := pattern.match(token)) is None:
            return None
        self._tokens[self.position] = token[match.end() :]
        return match[0]

    def read_until_statement(self) -> list[str]:
        tokens = []
        while self.peek_token() and not self._is_at_statement():
            tokens.append(self.read_token())
            if tokens[-1] == ":":
                expected = "a name, or a statement such as 'T:'"
                raise self.make_syntax_error("".join(tokens[-2:]), expected)
        return tokens

    def _is_at_statement(self) -> bool:
        if (keyword := self.peek_token()) not in _KEYWORDS:
            return False
        has_modifier = keyword == "start" and self.peek_token(1) in ("include", "exclude")
        return self.peek_token(1 + has_modifier) == ":"

    def is_at_number(self, offset: int = 0) -> bool:
        """Return whether a number, or its sign, starts ``offset`` tokens ahead."""
        token = self.peek_token(offset)
        if token in _SIGNS:
            token += self.peek_token(offset + 1)
        return bool(_NUMBER.fullmatch(token) or _NUMBER_PREFIX.match(token))

    def read_numbers(self, count: int, are_probabilities: bool) -> list[float]:
        """Read exactly ``count`` numbers."""
        values: list[float] = []
        while len(values) < count:
            if (text := self._read_number_text()) is None:
                token = self.peek_token()
                self.position += bool(token) and not self._is_at_statement()
                expected = f"number {len(values) + 1:,} of {count:,}" if count > 1 else "a number"
                raise self.make_syntax_error(token, expected)
            values.append(value := float(text))
            if are_probabilities and not 0 <= value <= 1 + 1e-6:
                raise self.make_error(f"{text[:40]} is not a probability")
            if abs(value) > MAX_MAGNITUDE:
                raise self.make_error(f"{text[:40]} exceeds the limit of {MAX_MAGNITUDE:g}")
        if self.peek_token() not in _KEYWORDS and self.is_at_number():
            expected = f"a new statement after {count:,} number(s)"
            raise self.make_syntax_error(self._read_number_text() or "", expected)
        return values

    def _read_number_text(self) -> str | None:
        """Consume a number with its optional sign. Return None if no number is next."""
        if _NUMBER.fullmatch(token := self.peek_token()):
            self.position += 1
            return token
        if not self.is_at_number():
            return None
        sign = self.read_token() if token in _SIGNS else ""
        return sign + (self._split_prefix(_NUMBER_PREFIX) or self.read_token())
