"""What is raised where a kernel is not to be had."""


class Unsupported(RuntimeError):
    """A call that adaptive-gnn cannot serve, where falling back is forbidden or impossible."""


class KernelError(Unsupported):
    """Kernels cannot be compiled or loaded. The arguments are the reason and the fix."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason, fix)
        self.reason, self.fix = reason, fix

    def __str__(self) -> str:
        return f"{self.reason}. To fix it, {self.fix}"
