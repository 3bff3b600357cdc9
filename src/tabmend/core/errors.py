"""Errors that the user can fix by changing the input or a parameter."""

from tabmend.core.parameters import format_parameter


class TabmendError(ValueError):
    """Invalid input or an invalid parameter. The message is one line that names the location and the fix."""

    file_name = ""  # a caller that knows the input file sets it, and it then prefixes the message

    def __str__(self) -> str:
        return f"{self.file_name}: {self.format_message()}" if self.file_name else self.format_message()

    def format_message(self) -> str:
        return super().__str__()


class ParameterError(TabmendError):
    """A parameter has an invalid value. `expected` completes the phrase "must be".

    >>> print(ParameterError("dropout", 2, "in [0, 1)"))
    dropout must be in [0, 1); got 2.
    """

    def __init__(self, parameter: str, value: object, expected: str) -> None:
        self.parameter = parameter
        self.value = value
        self.expected = expected
        super().__init__(self.format_message())  # The command line's parser prints args[0], not str(error).

    def __reduce__(self) -> tuple:
        return type(self), (self.parameter, self.value, self.expected), vars(self)

    def format_message(self) -> str:
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        return f"{format_parameter(self.parameter)} must be {self.expected}; got {value}."


class CellError(TabmendError):
    """An invalid cell. A caller that has the input file translates `row_index` to a line number."""

    def __init__(self, row_index: int, column: str, reason: str) -> None:
        super().__init__(row_index, column, reason)
        self.row_index = row_index
        self.column = column
        self.reason = reason

    def __str__(self) -> str:
        return f'row {self.row_index}, column "{self.column}": {self.reason}'


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is a failed allocation. Except on CUDA, PyTorch reports one as a plain RuntimeError."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return "MemoryError" in type(error).__name__ or any(phrase in str(error) for phrase in phrases)
