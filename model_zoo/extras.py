"""What to install for a model that needs more than torch."""

# The extra in pyproject.toml that brings each package.
EXTRA_OF = {
    "diffusers": "huggingface",
    "timm": "vision",
    "torchvision": "vision",
    "transformers": "huggingface",
}


def how_to_install(packages: list[str]) -> str:
    verb = "is" if len(packages) == 1 else "are"
    problem = f"the model needs {', '.join(packages)}, which {verb} not installed"
    # A user's model may need anything, and an import name does not say what pip calls it.
    extras = sorted({EXTRA_OF[package] for package in packages if package in EXTRA_OF})
    if not extras:
        return problem
    return f"{problem}; in a clone of benchfleet, run pip install '.[{','.join(extras)}]'"
