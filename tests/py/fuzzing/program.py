"""A generated program, with the calls to make."""

from dataclasses import dataclass

IMPORTS = "import math\nimport numpy as np\nfrom fuzzing.data import array\n"


@dataclass(frozen=True)
class Program:
    """The sources of `f` and of `arguments(seed, n, m, k)`, which takes each of `calls`."""

    function: str
    arguments: str
    calls: tuple[tuple[int, ...], ...]
    dynamic: bool | None

    def load(self):
        namespace = {"__name__": "generated"}
        exec(compile(f"{IMPORTS}{self.function}\n{self.arguments}", "<generated>", "exec"), namespace)
        return namespace["f"], namespace["arguments"]

    def __repr__(self):
        """A script that shows the fault, if there is one. It needs tests/py on the path."""
        return (
            f"{IMPORTS}import stepwell as sw\nfrom promise import assert_same_call\n\n"
            f"{self.function}\n\n{self.arguments}\n\n"
            f"compiled = sw.compile(f, fullgraph=True, dynamic={self.dynamic})\n"
            f"for call in {self.calls}:\n"
            "    assert_same_call(compiled, f, lambda: arguments(*call))\n"
        )
