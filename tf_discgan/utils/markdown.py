"""Escapes text for Markdown."""


def escape_markdown(value: object) -> str:
    """Escapes user input, so that Markdown and HTML render it as literal text."""
    return "".join(
        character if character.isalnum() or character in " .,-/_" else f"&#{ord(character)};"
        for character in str(value)
    )
