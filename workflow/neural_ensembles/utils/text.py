"""Format names, lists and numbers for messages and reports."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from textwrap import TextWrapper


def suggest_name(name: object, known: Iterable[object]) -> str:
    """Return a sentence that suggests the closest of the `known` names, or else lists them."""
    names = {str(candidate).casefold(): repr(str(candidate)) for candidate in known}
    if closest := get_close_matches(str(name).casefold(), names, n=1):
        return f"Did you mean {names[closest[0]]}?"
    return f"Choose from {', '.join(names.values())}."


def check_known_names(names: Iterable[str], known: Collection[str], message_template: str) -> None:
    """Raise ValueError for the first unknown name, which fills `{!r}` in `message_template`."""
    for name in names:
        if name not in known:
            raise ValueError(f"{message_template.format(name)} {suggest_name(name, known)}")


def join_truncated(names: Iterable[str], max_count: int = 5) -> str:
    """Join as in "a, b and 12 more"."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def join_words(items: Iterable[object], conjunction: str = "and") -> str:
    """Join as in "a, b and c"."""
    *leading, last = [*map(str, items)] or ["none"]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_number(value: float, format_spec: str = ".3f") -> str:
    return format(value, format_spec).replace("-", "−")


def format_range(values: Iterable[float], format_spec: str = ".3f") -> str:
    """Format the minimum and maximum as "0.1 to 0.2", or as one value if they round equally."""
    ordered = sorted(values)
    bounds = (format_number(bound, format_spec) for bound in (ordered[0], ordered[-1]))
    return " to ".join(dict.fromkeys(bounds))


def wrap_paragraphs(paragraphs: list[str]) -> str:
    """Wrap each paragraph at 100 columns, with a hanging indent."""
    wrapper = TextWrapper(100, subsequent_indent="  ", break_on_hyphens=False)
    return "".join(wrapper.fill(text) + "\n" for text in paragraphs)
