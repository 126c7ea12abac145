"""Rewrites what a path names, and writes the outcome whole or not at all."""

from pathlib import Path

from .errors import RewriteError
from .inputs.files import read_bytes
from .jobs import job_for
from .options import ApplyOptions, StrPath
from .pipeline import rewrite_file
from .results import JSON_VERSION, RewriteResult
from .storage import replace_file
from .text import counted


def rewrite(binary: StrPath, options: ApplyOptions) -> RewriteResult:
    source = Path(binary)
    output, dry_run = Path(options.get("output") or source), options.get("dry_run", False)
    job = job_for(source, options)
    rewritten = rewrite_file(memoryview(read_bytes(source)), job)
    if options.get("strict"):
        _refuse_warnings(rewritten.warnings)
    if not dry_run and (rewritten.changed or output.resolve() != source.resolve()):
        replace_file(output, rewritten.pieces, source.stat().st_mode)
    return {
        "version": JSON_VERSION,
        "input": str(source),
        "output": str(output),
        "changed": rewritten.changed,
        "dry_run": dry_run,
        "images": [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}],
        "warnings": rewritten.warnings,
    }


def _refuse_warnings(warnings: list[str]) -> None:
    if warnings:
        listing = "".join(f"\n  {warning}" for warning in warnings)
        raise RewriteError(f"--strict refuses {counted(len(warnings), 'warning')}:{listing}\n"
                           "Remove the cause, or leave out --strict.")  # fmt: skip
