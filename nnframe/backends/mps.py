"""nnframe does not run on Apple's GPUs. This lets programs that ask fall back to the CPU."""


def is_available() -> bool:
    return False


is_built = is_available
