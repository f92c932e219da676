"""The limit on the work and the size of one answer."""

from service.errors import TooLarge

MAX_STEPS = 500_000


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def exhaust(self) -> None:
        """Work that still runs in another thread stops at its next step."""
        self.left = -1

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooLarge(
                "too_many_steps",
                f"The answer would take more than {self.limit:,} steps. Send fewer records at a time, "
                "or leave `paths` and `counterfactual` out of `explain`.",
                field="explain",
            )
