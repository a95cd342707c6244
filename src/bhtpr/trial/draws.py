"""What a trial derives from its secret seed."""

import hmac


class SecretSeed:
    def __init__(self, seed: str) -> None:
        self._keyed = hmac.new(seed.encode(), digestmod="sha256")

    def tag(self, participant: str) -> str:
        """Stands for an id, even once that is erased."""
        return self._digest(f"participant {participant}")[:16].hex()

    def draw(self, participant: str, time: int) -> float:
        """Uniform on [0, 1), and unpredictable without the seed."""
        return (int.from_bytes(self._digest(f"draw {time} {participant}")[:8]) >> 11) / 2**53

    def _digest(self, message: str) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(message.encode())
        return keyed.digest()
