"""What to install for a model that needs more than torch."""


def how_to_install(packages: list[str]) -> str:
    return f"the model needs {', '.join(packages)}, which is not installed"
