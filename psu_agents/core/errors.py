"""The exception for divergence."""


class DivergenceError(ArithmeticError):
    """Learning diverged. ``step`` is the agent's step count when that was detected."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step
