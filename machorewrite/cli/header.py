import click

from .. import api


@click.command("header")
def command() -> None:
    """Print the C header that registers tasks and runs stages.

    \b
    Example:
      machorewrite header > machorewrite.h
    """
    click.echo(api.header(), nl=False)
