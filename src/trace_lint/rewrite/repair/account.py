"""The output of ``trace-lint repair``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trace_lint.report.terminal import text
from trace_lint.report.terminal.style import Terminal
from trace_lint.rewrite.repair.command import Repaired
from trace_lint.rewrite.repair.plan import Edit
from trace_lint.text import listing, plural, printable

#: Without -v, each section keeps to about half a screen.
_SHOWN = 12


def _section(
    title: str, items: Iterable[tuple[str, str]], terminal: Terminal, limit: int | None
) -> Iterator[str]:
    """Each text once, with the files that it applies to."""
    files: dict[str, list[str]] = defaultdict(list)
    for name, said in items:
        files[said].append(name)
    if files:
        yield terminal.paint(title, "bold")
        for said, names in list(files.items())[:limit]:
            yield from terminal.wrap("  ", printable(f"{listing(names, limit=2)}: {said}"), hang=4)
        yield from text.more(len(files), limit)
        yield ""


def _balance(edits: list[Edit], terminal: Terminal, dry: bool, limit: int | None) -> Iterator[str]:
    """How many records are kept and how many bytes dropped, in all and where any are."""
    dropped = {edit: edit.file.dropped_bytes if edit.changes else 0 for edit in edits}
    records = plural(sum(edit.file.records for edit in edits), "record")
    kept, drop = ("Would keep", "drop") if dry else ("Kept", "dropped")
    yield terminal.paint(
        f"{kept} {records} and {drop} {plural(sum(dropped.values()), 'byte')}.", "bold"
    )
    for edit in sorted(filter(dropped.get, edits), key=lambda edit: -dropped[edit])[:limit]:
        lost = f"{dropped[edit]:,} of {plural(edit.file.size, 'byte')}"
        said = f"{edit.original}: {plural(edit.file.records, 'record')} kept, {lost} dropped"
        yield from terminal.wrap("  ", printable(said), hang=4)


def render(repaired: Repaired, terminal: Terminal, verbose: bool) -> str:
    plan, dry = repaired.plan, repaired.after is None
    edits = list(plan.edits.values())
    kept = [edit for edit in edits if not edit.left_out]
    changes = [
        (name, f"split its recordings into {listing(parts, limit=3)}")
        for name, parts in repaired.parts.items()
    ]
    changes += [(edit.original, said) for edit in kept for _, said in edit.changes]
    changes += [
        (edit.original, f"named {edit.name}") for edit in kept if edit.name != edit.original
    ]
    changes += [(name, why) for name, (_, why) in plan.new_files.items()]
    limit = None if verbose else _SHOWN
    lines: list[str] = []
    for title, items in (
        ("Would change" if dry else "Changed", changes),
        (
            "Lost, and not invented",
            [(edit.original, loss) for edit in kept for loss in edit.losses],
        ),
        ("Not copied", [(edit.original, edit.left_out) for edit in edits if edit.left_out]),
        ("Not mended", [(edit.original, why) for edit in kept for why in edit.obstacles]),
    ):
        lines += _section(title, items, terminal, limit)
    if not changes:
        lines += ["There is nothing that a repair can change.", ""]
    lines += [*_balance(kept, terminal, dry, limit), ""]
    files = plural(len(kept) + len(plan.new_files), "file")
    failure = list(_failure(repaired, terminal))
    if repaired.after is None:
        remaining = dict.fromkeys(
            f.rule for f in repaired.before.findings if not f.repairable and not f.caused_by
        )
        lines += [f"May remain: {listing(remaining, limit=8)}.", ""] if remaining else []
        lines.append(f"Dry run: {files} would be written.")
    else:
        wrote = f"Wrote {files} to {printable(repaired.out or '')}. What remains:"
        # The exit status is the repair's, so the check has the last word only where they agree.
        lead = "In the copy" if failure or repaired.after.exit_status == 1 else ""
        checked = text.render(repaired.after, terminal, verbose, lead)
        lines += [terminal.paint(wrote, "bold"), "", checked.removesuffix("\n")]
    return "\n".join([*lines, *failure]) + "\n"


def _failure(repaired: Repaired, terminal: Terminal) -> Iterator[str]:
    reasons = [
        f"{words} {listing((edit.original for edit in edits), limit=3)}"
        for words, edits in (
            ("next to nothing is left of", repaired.remnants),
            ("the copy lacks what cannot be read of", repaired.incomplete),
        )
        if edits
    ]
    if reasons:
        yield from terminal.wrap("Failed: ", printable("; ".join(reasons) + "."), "failed", hang=2)
