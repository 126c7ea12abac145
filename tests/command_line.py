"""Runs the command line inside the test's process."""

import shlex

from click.testing import CliRunner, Result

from machorewrite.cli.group import commands


def cli(line: str, status: int = 0) -> Result:
    """An exception that the user would see as a traceback fails the test."""
    result = CliRunner().invoke(commands, shlex.split(line), catch_exceptions=False, prog_name="machorewrite")
    assert result.exit_code == status, result.output
    return result
